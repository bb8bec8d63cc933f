//! Grants by host. Every server here is a mock on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::{Value, json};

use super::{Sandboxed, Tried};

as_two_users!(
    a_host_grant_opens_only_that_host_and_port,
    requests_go_through_the_users_proxy_whose_password_stays_outside,
    plain_net_passes_the_proxy_variables_on,
);

/// A server or proxy that says `hello`, and opens tunnels to itself except for `closed.pages.test`.
/// Gives the heads that it has been sent.
fn serve() -> (SocketAddr, Receiver<String>) {
    let (server, (sender, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = server.local_addr().unwrap();
    thread::spawn(move || {
        for socket in server.incoming().flatten() {
            let (mut reader, mut head) = (BufReader::new(&socket), String::new());
            while reader.read_line(&mut head).is_ok_and(|bytes| bytes > 0) {
                if !head.ends_with("\r\n\r\n") {
                    continue;
                }
                let answer = match head.strip_prefix("CONNECT ") {
                    Some(host) if host.starts_with("closed") => "403 No\r\n\r\n",
                    Some(_) => "200 OK\r\n\r\n",
                    None => "200 OK\r\n\r\nhello",
                };
                sender.send(std::mem::take(&mut head)).unwrap();
                if write!(&socket, "HTTP/1.1 {answer}").is_err() || answer.ends_with("hello") {
                    break;
                }
            }
        }
    });
    (address, heads)
}

fn get(host: &str) -> Value {
    json!([
        "proxy",
        format!("GET http://{host}/a HTTP/1.1\r\nHost: other.test\r\n\r\n")
    ])
}

fn tunnel(host: &str) -> Value {
    json!([
        "proxy",
        format!("CONNECT {host} HTTP/1.1\r\n\r\nGET /inner HTTP/1.1\r\n\r\n")
    ])
}

fn a_host_grant_opens_only_that_host_and_port() {
    let (user, (address, heads), (other, others_heads)) = (Sandboxed::new(&[]), serve(), serve());
    let (host, grant) = (address.to_string(), format!("net:{address}"));
    let attempts = json!({
        "plain": get(&host),
        "tunnel": tunnel(&host),
        "other_port": get(&other.to_string()),
        "direct": ["tcp", host],
    });
    for grants in [
        &[][..],
        &["net:127.0.0.1", &format!("net:*:{}", address.port())],
    ] {
        let advice = format!("`rpi-ext allow libp {grant}`");
        user.allow(grants)
            .tries(&attempts)
            .worked("")
            .warned(&advice);
    }
    user.allow(&[&grant])
        .tries(&attempts)
        .worked("plain tunnel")
        .warned("without the proxy needs the grant `net`");
    let plain = format!("GET /a HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    assert_eq!(
        Vec::from_iter(heads.try_iter()),
        [&plain, "GET /inner HTTP/1.1\r\n\r\n"]
    );
    assert_eq!(others_heads.try_iter().count(), 0);
}

fn requests_go_through_the_users_proxy_whose_password_stays_outside() {
    let (user, (proxy, heads), (local, local_heads)) = (Sandboxed::new(&[]), serve(), serve());
    let mut call = user.call(&json!({
        "plain": get("www.pages.test"),
        "tunnel": tunnel("www.pages.test:443"),
        "closed": tunnel("closed.pages.test:443"),
        "other": get("other.test"),
        "exempt": get(&local.to_string()),
        "password": "env | grep -q sesame",
    }));
    call.env("ALL_PROXY", format!("http://ada:sesame@{proxy}"));
    call.env("no_proxy", "127.0.0.1");
    user.allow(&["net:*.pages.test", &format!("net:{local}")]);
    Tried::of(&mut call)
        .worked("plain tunnel exempt")
        .warned("`net:other.test`");
    let summary = |head: String| {
        let has_password = head.contains("Proxy-Authorization: Basic YWRhOnNlc2FtZQ==\r\n");
        format!("{} {has_password}", head.split(" HTTP").next().unwrap())
    };
    let wanted = [
        "GET http://www.pages.test/a true",
        "CONNECT www.pages.test:443 true",
        "GET /inner false",
        "CONNECT closed.pages.test:443 true",
    ];
    assert_eq!(Vec::from_iter(heads.try_iter().map(summary)), wanted);
    assert_eq!(
        Vec::from_iter(local_heads.try_iter().map(summary)),
        ["GET /a false"]
    );
}

fn plain_net_passes_the_proxy_variables_on() {
    let (user, (proxy, _heads)) = (Sandboxed::new(&["roots.pem"]), serve());
    let mut call = user.call(&json!({"page": get("pages.test"), "roots": ": <$SSL_CERT_FILE"}));
    call.env("http_proxy", format!("http://{proxy}"));
    call.env("SSL_CERT_FILE", user.path("roots.pem"));
    user.allow(&[]);
    Tried::of(&mut call).worked("");
    user.allow(&["net"]);
    Tried::of(&mut call).all_worked();
}
