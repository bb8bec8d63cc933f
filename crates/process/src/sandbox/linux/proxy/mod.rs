//! The HTTP proxy through which a program without plain `net` reaches the hosts that it is granted.

mod request;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{
    IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, TcpStream, ToSocketAddrs,
    UdpSocket,
};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rpi_ext_config::{Grant, PROXY_VARIABLES, Refusal, Refusals, Remedy, Sandbox};
use rustix::event::{PollFd, PollFlags, poll};

use request::{Request, read_head};

/// The address in the program's proxy variables. Nothing listens there.
pub(super) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 254), 3128);
/// Each open socket costs the host two descriptors and two threads.
const MAX_SOCKETS: usize = 128;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// A server that takes or answers nothing for this long must not hold our threads for ever.
const STALL_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Proxy {
    sandbox: Sandbox,
    refusals: Arc<Refusals>,
    users_proxy: Matcher,
}

/// The status line and the text of an answer that says why a request does not pass.
struct Failure(&'static str, String);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(
            "502 Bad Gateway",
            format!("the server cannot be reached: {error}"),
        )
    }
}

/// Makes the program that `command` starts use the proxy for every host.
pub(super) fn set_variables(command: &mut Command) {
    for name in PROXY_VARIABLES {
        for spelling in [name.to_owned(), name.to_ascii_lowercase()] {
            match name.starts_with("HTTP") {
                true => command.env(spelling, format!("http://{ADDRESS}")),
                false => command.env_remove(spelling),
            };
        }
    }
    command.env("NODE_USE_ENV_PROXY", "1");
}

impl Proxy {
    pub(super) fn new(sandbox: &Sandbox, refusals: &Arc<Refusals>) -> Arc<Self> {
        Arc::new(Self {
            sandbox: sandbox.clone(),
            refusals: Arc::clone(refusals),
            users_proxy: Matcher::from_env(),
        })
    }

    /// A new socket that is connected to the proxy.
    pub(super) fn open(self: &Arc<Self>, is_nonblocking: bool) -> io::Result<OwnedFd> {
        if Arc::strong_count(self) > MAX_SOCKETS {
            return Err(rustix::io::Errno::MFILE.into());
        }
        let ((ours, theirs), this) = (UnixStream::pair()?, Arc::clone(self));
        theirs.set_nonblocking(is_nonblocking)?;
        let thread = thread::Builder::new().name("sandbox-proxy".into());
        thread.spawn(move || {
            if let Err(Failure(status, text)) = this.serve(&ours) {
                let text = format!("The plugin's sandbox says: {text}\n");
                let head = format!("Connection: close\r\nContent-Length: {}", text.len());
                let answer = format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{text}");
                let _ = (&ours).write_all(answer.as_bytes());
            }
        })?;
        Ok(theirs.into())
    }

    fn serve(&self, client: &UnixStream) -> Result<(), Failure> {
        let mut from_client = BufReader::new(client);
        let request = read_head(&mut from_client).ok();
        let request = request.and_then(|head| Request::parse(&head));
        let unclear = || Failure("400 Bad Request", "its proxy takes no such request".into());
        let request = request.ok_or_else(unclear)?;
        self.refusals.note_proxied();
        // A name is checked before it is looked up, since a lookup can carry data out.
        if !self.sandbox.allows(&Grant::Host(request.place.clone())) {
            return Err(self.refuse(&request, ""));
        }
        let scheme = if request.plain.is_some() {
            "http"
        } else {
            "https"
        };
        let url = format!("{scheme}://{}/", request.place).parse();
        let users_proxy = self.users_proxy.intercept(&url.map_err(|_| unclear())?);
        let server = match &users_proxy {
            Some(proxy) => connect(addresses_of(proxy)?)?,
            None => connect(self.addresses_for(&request)?)?,
        };
        let mut from_server = BufReader::new(&server);
        let password = users_proxy.as_ref().map(password_line);
        match (&request.plain, &password) {
            (Some(plain), _) => (&server).write_all(&plain.head(password.as_deref()))?,
            (None, Some(password)) => ask_for_tunnel(&request, password, &mut from_server)?,
            (None, None) => {}
        }
        Ok(relay(&request, from_client, from_server)?)
    }

    /// The addresses of a granted host. We connect to these very ones, so that a second lookup
    /// cannot give others.
    fn addresses_for(&self, request: &Request) -> Result<Vec<SocketAddr>, Failure> {
        let found = (request.place.host(), request.port).to_socket_addrs()?;
        let is_named = self.sandbox.names_host(&request.place);
        let allowed: Vec<_> = found
            .filter(|it| is_named || (is_public(it.ip()) && !is_own(*it)))
            .collect();
        match allowed.is_empty() {
            true => Err(self.refuse(request, ", which has a private address,")),
            false => Ok(allowed),
        }
    }

    fn refuse(&self, request: &Request, why: &str) -> Failure {
        let remedy = Remedy::Grant(Grant::Host(request.place.usual()));
        let refusal = Refusal::new(&format!("connecting to {}{why}", request.place), remedy);
        self.refusals.record(&refusal);
        Failure("403 Forbidden", refusal.to_string())
    }
}

fn addresses_of(proxy: &Intercept) -> io::Result<Vec<SocketAddr>> {
    let url = proxy.uri();
    let host = url.host().filter(|_| url.scheme_str() == Some("http"));
    let unusable = "the user's proxy is not an http:// one, so this needs the grant `net`";
    let host = host.ok_or_else(|| io::Error::other(unusable))?;
    let place = (host.trim_matches(['[', ']']), url.port_u16().unwrap_or(80));
    Ok(place.to_socket_addrs()?.collect())
}

/// The password is added here, so that the program never sees it.
fn password_line(proxy: &Intercept) -> String {
    let password = proxy.basic_auth().and_then(|value| value.to_str().ok());
    password.map_or(String::new(), |it| format!("Proxy-Authorization: {it}\r\n"))
}

fn connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_LIMIT));
    }
    let server = result?;
    server.set_nodelay(true)?;
    server.set_write_timeout(Some(STALL_LIMIT))?;
    Ok(server)
}

/// If the user's proxy refuses, the connection ends. It would take what follows for a new request.
fn ask_for_tunnel(
    Request { place, .. }: &Request,
    password: &str,
    from_proxy: &mut BufReader<&TcpStream>,
) -> io::Result<()> {
    let mut proxy = *from_proxy.get_ref();
    let head = format!("CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{password}\r\n");
    proxy.write_all(head.as_bytes())?;
    proxy.set_read_timeout(Some(STALL_LIMIT))?;
    let answer = read_head(from_proxy)?;
    match str::from_utf8(answer.get(9..12).unwrap_or_default()) {
        Ok(status) if status.starts_with('2') => proxy.set_read_timeout(None),
        status => Err(io::Error::other(format!(
            "the user's proxy answered {}",
            status.unwrap_or_default()
        ))),
    }
}

/// Carries bytes both ways, until the server has finished or the client has gone.
fn relay(
    request: &Request,
    mut from_client: BufReader<&UnixStream>,
    mut from_server: BufReader<&TcpStream>,
) -> io::Result<()> {
    let (mut client, mut server) = (*from_client.get_ref(), *from_server.get_ref());
    let upload = move || {
        let sent = match &request.plain {
            Some(plain) => plain.copy_body(&mut from_client, &mut server),
            None => io::copy(&mut from_client, &mut server).and(Ok(())),
        };
        if request.plain.is_none() || sent.is_err() {
            let _ = server.shutdown(Shutdown::Write);
        }
        // With no event to wait for, this returns once either side has closed the pair.
        let _ = poll(&mut [PollFd::new(&client, PollFlags::empty())], None);
        let _ = server.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, upload)?;
        let start = match request.plain {
            Some(_) => closing_status_line(&mut from_server),
            None => b"HTTP/1.1 200 Connection established\r\n\r\n".into(),
        };
        let _ = io::copy(&mut start.chain(from_server), &mut client);
        let _ = (
            client.shutdown(Shutdown::Both),
            server.shutdown(Shutdown::Both),
        );
        Ok(())
    })
}

/// The first line of a response, and a header that keeps the client from sending a second request.
fn closing_status_line(from_server: &mut impl BufRead) -> Vec<u8> {
    let mut line = Vec::new();
    let _ = from_server.take(1024).read_until(b'\n', &mut line);
    let is_final = line.get(9).is_some_and(|digit| *digit != b'1');
    if is_final && line.ends_with(b"\n") {
        line.extend(b"Connection: close\r\n");
    }
    line
}

/// Whether this machine has `address`. Connecting a UDP socket sends nothing, and picks that very
/// address as the source then.
fn is_own(address: SocketAddr) -> bool {
    let any: IpAddr = match address {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let source = UdpSocket::bind((any, 0)).and_then(|it| it.connect(address).and(it.local_addr()));
    source.is_ok_and(|source| source.ip() == address.ip())
}

/// Whether `address` is in none of the ranges that are kept for one machine or network.
fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let is_reserved = matches!(
                address.octets(),
                [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _]
            );
            !(is_reserved
                || address.is_private()
                || address.is_loopback()
                || address.is_link_local())
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => first & 0xe000 == 0x2000,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_of_the_internet_are_public() {
        let private = "0.0.0.0 10.1.2.3 100.100.1.1 127.0.0.2 169.254.1.1 172.31.0.1 192.168.0.1 \
                       224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 ::ffff:127.0.0.1 \
                       64:ff9b::10.0.0.1 2002:a00:1::";
        let public = "192.0.2.1 100.128.0.1 172.32.0.1 2001:db8::1 64:ff9b::192.0.2.1";
        for (addresses, wanted) in [(private, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), wanted, "{address}");
            }
        }
    }

    #[test]
    fn an_address_of_an_interface_is_our_own() {
        assert!(is_own((Ipv4Addr::LOCALHOST, 443).into()));
        assert!(!is_own(ADDRESS.into()));
    }

    /// `localhost` stands in for a public name that leads to this machine.
    #[test]
    fn a_private_address_needs_a_grant_that_names_its_host() {
        let request = Request::parse(b"CONNECT localhost:443 HTTP/1.1\r\n\r\n").unwrap();
        for (grant, is_allowed) in [("net:*", false), ("net:localhost", true)] {
            let sandbox = Sandbox::new().allow(grant.parse().unwrap());
            let proxy = Proxy::new(&sandbox, &Arc::default());
            assert_eq!(proxy.addresses_for(&request).is_ok(), is_allowed);
            assert_eq!(proxy.refusals.grants().is_empty(), is_allowed);
        }
    }
}
