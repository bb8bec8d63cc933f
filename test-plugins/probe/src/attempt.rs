//! The step `["try", {label: [verb, arguments…]}]`, which uses things that a sandbox may refuse.
//! It gives `label=ok` or `label=ERRNO` for each, with spaces between. A string is a shell line.

use std::ffi::{CString, c_long};
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::{env, fs, hint, io};

use serde_json::Value;

pub(crate) fn step(attempts: &Value) -> String {
    let outcome = |(label, what)| match attempt(what) {
        Ok(()) => format!("{label}=ok"),
        Err(error) => format!("{label}={}", error.raw_os_error().unwrap_or(-1)),
    };
    let outcomes: Vec<_> = attempts.as_object().unwrap().iter().map(outcome).collect();
    outcomes.join(" ")
}

fn attempt(what: &Value) -> io::Result<()> {
    if let Some(line) = what.as_str() {
        return shell(line);
    }
    let text = what[1].as_str().unwrap_or_default();
    match what[0].as_str().expect("an attempt has a verb") {
        "read" => fs::read(text).map(drop),
        "tcp" => TcpStream::connect(text).map(drop),
        "proxy" => ask_proxy(text),
        "udp" => UdpSocket::bind("127.0.0.1:0").and_then(|socket| socket.connect(text)),
        "unix" => UnixStream::connect(text).map(drop),
        "allocate" => allocate(what[1].as_u64().unwrap() as usize),
        "syscall" => syscall(&what.as_array().unwrap()[1..]),
        _ => panic!("unknown attempt {what}"),
    }
}

/// Sends `request` to the proxy that the variables name. The error of a refusal is its status.
fn ask_proxy(request: &str) -> io::Result<()> {
    let proxy = env::var("http_proxy").map_err(io::Error::other)?;
    let address = proxy.rsplit(['/', '@']).next().unwrap_or_default();
    let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
    socket.set_nodelay(true)?;
    socket.write_all(request.as_bytes())?;
    let _ = socket.read_to_string(&mut answer);
    match answer.get(9..12).and_then(|status| status.parse().ok()) {
        Some(200) if answer.ends_with("hello") => Ok(()),
        status => Err(io::Error::from_raw_os_error(status.unwrap_or(-1))),
    }
}

fn allocate(bytes: usize) -> io::Result<()> {
    let mut block = Vec::<u8>::new();
    block.try_reserve_exact(bytes)?;
    hint::black_box(block);
    Ok(())
}

fn shell(line: &str) -> io::Result<()> {
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).stderr(Stdio::null());
    match shell.status()?.success() {
        true => Ok(()),
        false => Err(io::Error::other("it failed")),
    }
}

/// The first of `words` is the call's number. A string is passed as a pointer to a page that starts
/// with it.
fn syscall(words: &[Value]) -> io::Result<()> {
    unsafe extern "C" {
        fn syscall(number: c_long, ...) -> c_long;
    }
    let word = |index: usize| match words.get(index) {
        Some(Value::String(text)) => {
            let mut page = CString::new(&**text).unwrap().into_bytes();
            page.resize(4096, 0);
            page.leak().as_mut_ptr() as c_long
        }
        other => other.and_then(Value::as_i64).unwrap_or(0) as c_long,
    };
    let [number, a, b, c, d, e] = [0, 1, 2, 3, 4, 5].map(word);
    // SAFETY: the test chooses calls that touch no memory but the pages above.
    match unsafe { syscall(number, a, b, c, d, e) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
