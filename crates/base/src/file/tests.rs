use std::fs;
use std::path::Path;

use super::*;

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let mut names: Vec<_> = entries.flat_map(|e| e.file_name().into_string()).collect();
    names.sort();
    names
}

#[test]
fn a_read_takes_any_marked_encoding_and_refuses_what_is_no_small_text_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("file");
    assert_eq!(read_text(path).unwrap(), None);
    for bytes in [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\0"] {
        fs::write(path, bytes).unwrap();
        assert_eq!(read_text(path).unwrap().unwrap(), "é");
    }
    fs::write(path, b"caf\xe9").unwrap();
    assert_eq!(read_text(path).unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(read_text_lossy(path).unwrap(), "caf\u{fffd}");

    File::create(path).unwrap().set_len(MAX_BYTES + 1).unwrap();
    assert_eq!(read(path).unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(read_start(path, 3).unwrap().unwrap().len(), 3);
    assert!(read(folder.path()).is_err());
}

#[test]
fn a_replacement_removes_abandoned_stages_and_leaves_live_ones() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let waiting = Replacement::with_text(&path("b"), "later", Readers::Owner).unwrap();
    fs::write(path(".rpi-ext-stage-killed"), "half").unwrap();
    replace(&path("a"), "now", Readers::Owner).unwrap();
    assert!(!path("b").exists());
    waiting.commit().unwrap();
    drop(Replacement::with_text(&path("a"), "never", Readers::Owner));

    assert_eq!(names_in(folder.path()), ["a", "b"]);
    assert_eq!(fs::read_to_string(path("a")).unwrap(), "now");
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_mode_and_a_link_to_it() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [file, link, source] = ["file", "link", "source"].map(|name| folder.path().join(name));
    let mode = || fs::metadata(&file).unwrap().mode() & 0o777;
    replace(&file, "first", Readers::Owner).unwrap();
    assert_eq!(mode(), 0o600);

    fs::set_permissions(&file, fs::Permissions::from_mode(0o440)).unwrap();
    symlink(&file, &link).unwrap();
    replace(&link, "second", Readers::Anyone).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "second");
    fs::write(&source, "third").unwrap();
    let copy = Replacement::with_copy_of(&link, &source).unwrap();
    copy.commit().unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "third");
    assert!(link.is_symlink() && mode() == 0o440);
}

#[test]
fn a_scratch_folder_removes_those_of_killed_processes_and_no_others() {
    let parent = tempfile::tempdir().unwrap();
    let live = ScratchDir::new_in(parent.path()).unwrap();
    let [killed, other] = [".rpi-ext-scratch-killed", "other"].map(|it| parent.path().join(it));
    fs::create_dir_all(killed.join("files/target")).unwrap();
    fs::create_dir(&other).unwrap();

    drop(ScratchDir::new_in(parent.path()).unwrap());
    assert!(live.path().exists() && !killed.exists());
    drop(live);
    assert_eq!(names_in(parent.path()), ["other"]);
}
