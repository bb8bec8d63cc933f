//! Reads a request to the proxy, and writes it anew. Nothing is passed on as it came, so that the
//! next server cannot read another host or another end into it than we did.

use std::io::{self, BufRead, Read, Write};

use http::Uri;
use rpi_ext_config::HostPattern;

const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_HEADERS: usize = 128;
/// These are about one connection, or we write them ourselves.
const DROPPED_HEADERS: [&str; 10] = [
    "connection",
    "content-length",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Debug)]
pub(super) struct Request {
    pub(super) place: HostPattern,
    pub(super) port: u16,
    /// This is `None` for a tunnel.
    pub(super) plain: Option<PlainRequest>,
}

#[derive(Debug)]
pub(super) struct PlainRequest {
    method: String,
    /// The host, and the port unless it is 80.
    authority: String,
    /// The path and the query.
    target: String,
    minor_version: u8,
    headers: Vec<u8>,
    body: Body,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Body {
    None,
    Sized(u64),
    Chunked,
}

/// Reads up to the empty line that ends the head of a request or a response.
pub(super) fn read_head(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut head, mut from) = (Vec::new(), from.take(MAX_HEAD_BYTES));
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if from.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

impl Request {
    /// Gives `None` for anything but a `CONNECT`, or a request for an `http://` URL.
    pub(super) fn parse(head: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(head).ok().filter(|it| it.is_complete())?;
        let (method, uri) = (parsed.method?, parsed.path?.parse::<Uri>().ok()?);
        let is_tunnel = method == "CONNECT";
        // `TRACE` would echo the password of the user's proxy.
        let is_special = ["CONNECT", "TRACE"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(method));
        if !is_tunnel && (uri.scheme_str() != Some("http") || is_special) {
            return None;
        }
        let port = uri.port_u16().or((!is_tunnel).then_some(80))?;
        let place = HostPattern::destination(uri.host()?, port)?;
        let plain = match is_tunnel {
            true => None,
            false => Some(PlainRequest::new(&parsed, &uri, &place)?),
        };
        Some(Self { place, port, plain })
    }
}

impl PlainRequest {
    fn new(parsed: &httparse::Request, uri: &Uri, place: &HostPattern) -> Option<Self> {
        let (mut headers, mut body) = (Vec::new(), Body::None);
        for header in &*parsed.headers {
            let (name, value) = (header.name.to_ascii_lowercase(), header.value.trim_ascii());
            match (&*name, body) {
                ("content-length", Body::None) => {
                    body = Body::Sized(str::from_utf8(value).ok()?.parse().ok()?);
                }
                ("transfer-encoding", Body::None) if value.eq_ignore_ascii_case(b"chunked") => {
                    body = Body::Chunked;
                }
                ("content-length" | "transfer-encoding", _) => return None,
                _ if DROPPED_HEADERS.contains(&&*name) => {}
                _ => headers.extend([header.name.as_bytes(), b": ", value, b"\r\n"].concat()),
            }
        }
        let authority = place.to_string();
        let query = uri.query().map(|query| format!("?{query}"));
        Some(Self {
            method: parsed.method?.to_owned(),
            authority: authority.strip_suffix(":80").unwrap_or(&authority).into(),
            target: format!("{}{}", uri.path(), query.unwrap_or_default()),
            minor_version: parsed.version?,
            headers,
            body,
        })
    }

    /// The head for a server or, given the lines that `for_proxy` needs, for the user's proxy.
    pub(super) fn head(&self, for_proxy: Option<&str>) -> Vec<u8> {
        let Self {
            method,
            authority,
            target,
            minor_version,
            ..
        } = self;
        let origin = for_proxy.map_or(String::new(), |_| format!("http://{authority}"));
        let length = match self.body {
            Body::None => String::new(),
            Body::Sized(bytes) => format!("Content-Length: {bytes}\r\n"),
            Body::Chunked => "Transfer-Encoding: chunked\r\n".into(),
        };
        let start = format!(
            "{method} {origin}{target} HTTP/1.{minor_version}\r\nHost: {authority}\r\n\
             Connection: close\r\n{length}{}",
            for_proxy.unwrap_or_default()
        );
        [start.as_bytes(), &self.headers, b"\r\n"].concat()
    }

    /// Copies the body, and not a byte more. A second request would reach the user's proxy unchecked.
    pub(super) fn copy_body(&self, from: &mut impl BufRead, to: &mut impl Write) -> io::Result<()> {
        match self.body {
            Body::None => Ok(()),
            Body::Sized(bytes) => copy_exactly(bytes, from, to),
            Body::Chunked => loop {
                let mut line = Vec::new();
                from.take(MAX_HEAD_BYTES).read_until(b'\n', &mut line)?;
                let Ok(httparse::Status::Complete((_, bytes))) = httparse::parse_chunk_size(&line)
                else {
                    return Err(io::ErrorKind::InvalidData.into());
                };
                to.write_all(format!("{bytes:x}\r\n").as_bytes())?;
                copy_exactly(bytes, from, to)?;
                to.write_all(b"\r\n")?;
                if bytes == 0 {
                    return Ok(());
                }
                from.read_exact(&mut [0; 2])?;
            },
        }
    }
}

fn copy_exactly(bytes: u64, from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    match io::copy(&mut from.take(bytes), to)? == bytes {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the user's proxy gets for `sent`.
    fn passed_on(sent: &str) -> Option<String> {
        let mut rest = sent.as_bytes();
        let plain = Request::parse(&read_head(&mut rest).ok()?)?.plain?;
        let mut passed = plain.head(Some(""));
        plain.copy_body(&mut rest, &mut passed).ok()?;
        String::from_utf8(passed).ok()
    }

    #[test]
    fn one_request_passes_with_the_host_that_was_checked() {
        let start = "POST http://a.test/?q HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n";
        for (sent, passed) in [
            ("\r\n", "X-A: 1\r\n\r\n"),
            (
                "content-length: 2\r\n\r\nab",
                "Content-Length: 2\r\nX-A: 1\r\n\r\nab",
            ),
            (
                "Transfer-Encoding: Chunked\r\n\r\n02;x=y\r\nab\r\n0\r\nHost: b.test\r\n\r\n",
                "Transfer-Encoding: chunked\r\nX-A: 1\r\n\r\n2\r\nab\r\n0\r\n\r\n",
            ),
        ] {
            let sent = format!(
                "POST http://b.test@A.test.:80?q HTTP/1.1\r\nHost: b.test\r\nX-A: 1\r\n\
                 Proxy-Authorization: x\r\nConnection: keep-alive\r\n{sent}\
                 GET http://b.test/ HTTP/1.1\r\n\r\n"
            );
            assert_eq!(passed_on(&sent), Some(format!("{start}{passed}")));
        }
    }

    #[test]
    fn a_request_with_an_unclear_host_or_end_is_refused() {
        for (line, headers) in [
            ("GET /path", "Host: a.test\r\n"),
            ("GET https://a.test/", ""),
            ("GET http://127.1/", ""),
            ("TRACE http://a.test/", ""),
            ("connect http://a.test/", ""),
            (
                "PUT http://a.test/",
                "Content-Length: 0\r\nContent-Length: 1\r\n",
            ),
            (
                "PUT http://a.test/",
                "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n",
            ),
            ("PUT http://a.test/", "Transfer-Encoding: gzip\r\n"),
            ("PUT http://a.test/", "Content-Length: -1\r\n"),
            ("CONNECT a.test", ""),
        ] {
            let head = format!("{line} HTTP/1.1\r\n{headers}\r\n");
            assert!(Request::parse(head.as_bytes()).is_none(), "{head}");
        }
    }
}
