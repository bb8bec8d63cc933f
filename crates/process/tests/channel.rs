//! What a channel does on every system.

use std::io::{ErrorKind, Read, Write};
use std::thread;
use std::time::Duration;

use rpi_ext_process::Channel;

const SHORT: Duration = Duration::from_millis(5);

#[test]
fn a_write_passes_a_read_that_waits() {
    let (ours, mut theirs) = Channel::pair().unwrap();
    thread::scope(|scope| {
        let reader = scope.spawn(|| (&ours).read(&mut [0; 8]).unwrap());
        for _ in 0..100 {
            (&ours).write_all(b"ping").unwrap();
            theirs.read_exact(&mut [0; 4]).unwrap();
        }
        theirs.write_all(b"!").unwrap();
        assert_eq!(reader.join().unwrap(), 1);
    });
}

#[test]
fn time_outs_lose_and_repeat_nothing() {
    let (mut ours, mut theirs) = Channel::pair().unwrap();
    ours.set_timeout(SHORT).unwrap();
    assert_eq!(
        ours.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    assert_eq!(
        theirs.try_read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );

    let sent: Vec<_> = (0..4_000_000).map(|n| (n % 251) as u8).collect();
    let (mut rest, mut received, mut time_outs) = (&sent[..], Vec::new(), 0);
    while !rest.is_empty() {
        match ours.write(rest) {
            Ok(count) => rest = &rest[count..],
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::WouldBlock);
                time_outs += 1;
                // This takes a part of a write that is under way.
                (&theirs).take(50_001).read_to_end(&mut received).unwrap();
            }
        }
    }
    drop(ours);
    theirs.read_to_end(&mut received).unwrap();
    assert!(time_outs > 0 && received == sent);
}

#[test]
fn closing_ends_the_waits_at_both_ends() {
    let (ours, theirs) = Channel::pair().unwrap();
    thread::scope(|scope| {
        let reader = scope.spawn(|| (&ours).read(&mut [0]).unwrap());
        let writer = scope.spawn(|| (&ours).write_all(&vec![0; 16 << 20]));
        (&theirs).read_exact(&mut [0]).unwrap();
        ours.close();
        assert_eq!(reader.join().unwrap(), 0);
        assert_eq!(
            writer.join().unwrap().unwrap_err().kind(),
            ErrorKind::BrokenPipe
        );
    });
    (&theirs).read_to_end(&mut Vec::new()).unwrap();
    assert!((&theirs).write(b"x").is_err());
}
