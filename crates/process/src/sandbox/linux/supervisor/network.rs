//! The sockets of a program without plain `net`. None of these calls is ever continued.
//!
//! A TCP socket is answered with one end of a Unix pair, whose other end is the proxy. So no IP
//! socket exists inside the sandbox, and no port is open outside.

use std::net::SocketAddrV4;

use libc::{AF_INET, AF_INET6, AF_NETLINK, SOCK_CLOEXEC, SOCK_NONBLOCK, SOCK_STREAM};
use rpi_ext_config::{Grant, Refusal, Remedy};
use rustix::io::{Errno, Result};

use super::super::proxy;
use super::call::{Call, Reply};
use super::request::NetworkRequest;
use super::{Supervisor, Verdict};

impl Supervisor {
    pub(super) fn network(&self, call: &Call, request: NetworkRequest) -> Result<Verdict> {
        let refuse = |attempt| {
            let refusal = Refusal::new(attempt, Remedy::Grant(Grant::Net));
            Verdict::Refusal(Reply::Done(Err(Errno::PERM)), refusal)
        };
        match request {
            NetworkRequest::Socket { family, kind } => match family {
                AF_INET if kind & !(SOCK_CLOEXEC | SOCK_NONBLOCK) == SOCK_STREAM => {
                    let file = self.proxy.open(kind & SOCK_NONBLOCK != 0);
                    let file = file.map_err(|it| Errno::from_io_error(&it).unwrap_or(Errno::IO))?;
                    Ok(Verdict::Reply(Reply::Descriptor {
                        file,
                        closes_at_exec: kind & SOCK_CLOEXEC != 0,
                    }))
                }
                // Many programs try these before they use the proxy. So if the plugin has a host,
                // only a failure tells of them.
                AF_INET | AF_INET6 | AF_NETLINK => {
                    let refusal = Refusal::new(
                        "looking up an address, or using UDP or IPv6,",
                        Remedy::NetOrProxy,
                    );
                    match self.confinement.sandbox.allows_some_host() {
                        true => _ = self.confinement.refusals.record_quietly(&refusal),
                        false => self.confinement.refusals.record(&refusal),
                    }
                    Err(Errno::PERM)
                }
                _ => Err(Errno::PERM),
            },
            // This connects nothing, so an address that cannot be read may pass for the proxy's.
            NetworkRequest::Connect { address } => match read_address(call, address) {
                Ok(Some(proxy::ADDRESS)) | Err(Errno::PERM) => {
                    Ok(Verdict::Reply(Reply::Done(Ok(()))))
                }
                Ok(Some(other)) => Ok(refuse(&format!("connecting to {other} without the proxy"))),
                Ok(None) => Err(Errno::PERM),
                Err(error) => Err(error),
            },
            NetworkRequest::Bind => Ok(refuse("binding a port")),
        }
    }
}

/// Reads the start of a `sockaddr_in`. Gives `None` for an address of another family.
fn read_address(call: &Call, address: u64) -> Result<Option<SocketAddrV4>> {
    let mut bytes = [0; 8];
    call.read(address, &mut bytes)?;
    let [family_0, family_1, port_0, port_1, host @ ..] = bytes;
    let is_ip = i32::from(u16::from_ne_bytes([family_0, family_1])) == AF_INET;
    Ok(is_ip.then(|| SocketAddrV4::new(host.into(), u16::from_be_bytes([port_0, port_1]))))
}
