//! Reads a library's headers before the system's loader does, which would die of a short file.

use std::env::consts::{ARCH, OS};
use std::fs::File;

use object::elf;
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{NativeEndian, ReadCache, ReadRef};
use rpi_ext_registry::LoadCause;

#[cfg(target_pointer_width = "64")]
type Header = elf::FileHeader64<NativeEndian>;
#[cfg(not(target_pointer_width = "64"))]
type Header = elf::FileHeader32<NativeEndian>;

const MACHINES: [(u16, &str); 5] = [
    (elf::EM_X86_64, "x86_64"),
    (elf::EM_AARCH64, "aarch64"),
    (elf::EM_386, "x86"),
    (elf::EM_ARM, "arm"),
    (elf::EM_RISCV, "riscv64"),
];

/// What a library needs in order to load.
#[derive(Debug, Default)]
pub(super) struct Needs {
    /// It finds other libraries relative to its own folder.
    pub(super) own_folder: bool,
    /// The end of the last byte that will be mapped.
    length: u64,
}

impl Needs {
    fn check_length(&self, length: u64) -> Result<(), LoadCause> {
        if length < self.length {
            let why = format!(
                "it is cut short at {length} of at least {} bytes",
                self.length
            );
            return Err(LoadCause::Damaged(why));
        }
        Ok(())
    }
}

pub(super) fn inspect(file: &File) -> Result<Needs, LoadCause> {
    inspect_bytes(&ReadCache::new(file))
}

fn inspect_bytes<'a>(data: impl ReadRef<'a>) -> Result<Needs, LoadCause> {
    let length = data.len().map_err(|()| damaged("it has no length"))?;
    let magic = data.read_bytes_at(0, 4);
    let built_for = match magic.map_err(|()| damaged(format!("it has only {length} bytes")))? {
        b"\x7fELF" if !matches!(OS, "macos" | "windows") => return inspect_elf(data, length),
        b"\x7fELF" => "linux",
        [0xcf | 0xce, 0xfa, 0xed, 0xfe] | [0xca, 0xfe, 0xba, 0xbe] => "macos",
        [b'M', b'Z', ..] => "windows",
        _ => return Err(LoadCause::Foreign("it is no shared library at all".into())),
    };
    if built_for != OS {
        return Err(LoadCause::Foreign(format!("it is built for {built_for}")));
    }
    // The loaders of these systems check lengths themselves. Mach-O load commands come first.
    let head = data
        .read_bytes_at(0, length.min(64 << 10))
        .unwrap_or_default();
    Ok(Needs {
        own_folder: String::from_utf8_lossy(head).contains("@loader_path"),
        length: 0,
    })
}

fn inspect_elf<'a>(data: impl ReadRef<'a>, length: u64) -> Result<Needs, LoadCause> {
    let endian = NativeEndian::default();
    let header: &Header = data
        .read_at(0)
        .map_err(|()| damaged("its header is cut short"))?;
    let machine = MACHINES
        .iter()
        .find(|(id, _)| *id == header.e_machine(endian));
    if let Some((_, other)) = machine.filter(|(_, name)| *name != ARCH) {
        return Err(LoadCause::Foreign(format!(
            "it is built for {other}, not {ARCH}"
        )));
    }
    if !header.is_supported() || header.e_type(endian) != elf::ET_DYN {
        return Err(LoadCause::Foreign(format!(
            "it is no shared library for {ARCH}"
        )));
    }

    let segments = header.program_headers(endian, data).map_err(damaged)?;
    let mapped = || segments.iter().filter(|s| s.p_type(endian) == elf::PT_LOAD);
    let ends = mapped().map(|segment| segment.file_range(endian));
    let mut needs = Needs {
        length: ends
            .map(|(start, size)| start.saturating_add(size))
            .max()
            .unwrap_or(0),
        own_folder: false,
    };
    needs.check_length(length)?;

    let dynamic = segments
        .iter()
        .find_map(|s| s.dynamic(endian, data).transpose());
    let dynamic = dynamic.ok_or_else(|| damaged("it has no dynamic section"))?;
    let dynamic = dynamic.map_err(damaged)?;
    let values_of = |tags: &'static [u32]| {
        let wanted = dynamic
            .iter()
            .filter(|e| e.tag32(endian).is_some_and(|t| tags.contains(&t)));
        wanted.map(|entry| widen(entry.d_val(endian)))
    };
    let file_offset = |address: u64| {
        mapped().find_map(|segment| {
            let (start, size) = segment.file_range(endian);
            let within = address.checked_sub(widen(segment.p_vaddr(endian)))?;
            (within < size).then(|| start + within)
        })
    };
    let strings = values_of(&[elf::DT_STRTAB]).next().and_then(file_offset);
    let strings = strings.ok_or_else(|| damaged("its dynamic section is blank"))?;
    needs.own_folder = values_of(&[elf::DT_RUNPATH, elf::DT_RPATH, elf::DT_NEEDED])
        .filter_map(|at| {
            data.read_bytes_at_until(strings.checked_add(at)?..length, 0)
                .ok()
        })
        .map(String::from_utf8_lossy)
        .any(|path| path.contains("$ORIGIN") || path.contains("${ORIGIN}"));
    Ok(needs)
}

fn widen(word: impl Into<u64>) -> u64 {
    word.into()
}

fn damaged(why: impl ToString) -> LoadCause {
    LoadCause::Damaged(why.to_string())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::LazyLock;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// This test program: position-independent, so it has a library's headers.
    static PROGRAM: LazyLock<Vec<u8>> =
        LazyLock::new(|| std::fs::read(std::env::current_exe().unwrap()).unwrap());

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..Default::default() })]

        #[test]
        fn a_file_passes_only_if_it_holds_all_that_is_mapped(cut in 0..PROGRAM.len()) {
            let whole = inspect_bytes(&PROGRAM[..]).unwrap();
            prop_assert_eq!(inspect_bytes(&PROGRAM[..cut]).is_ok(), cut as u64 >= whole.length);
        }

        #[test]
        fn scrambled_headers_never_pass_with_bytes_missing(
            edits in prop::collection::vec((4..800usize, any::<u8>()), 1..24),
        ) {
            let mut bytes = PROGRAM.clone();
            edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            if let Ok(needs) = inspect_bytes(&bytes[..]) {
                prop_assert!(needs.length <= bytes.len() as u64);
            }
        }
    }
}
