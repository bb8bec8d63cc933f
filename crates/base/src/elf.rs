//! Reads what an ELF library asks of the system's loader.

use object::read::StringTable;
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{NativeEndian, ReadRef, elf};

/// The header of this system's libraries.
#[cfg(target_pointer_width = "64")]
pub type Header = elf::FileHeader64<NativeEndian>;
/// The header of this system's libraries.
#[cfg(not(target_pointer_width = "64"))]
pub type Header = elf::FileHeader32<NativeEndian>;

/// The byte order of this system's libraries.
pub const ENDIAN: NativeEndian = NativeEndian {};

/// A library's dynamic section.
#[derive(Debug)]
pub struct Dynamic<'a> {
    /// The names or paths of the libraries that it links to.
    pub needed: Vec<String>,
    /// The folders in which it looks for them, as written.
    pub search_path: Vec<String>,
    /// The names of its dynamic symbols.
    pub strings: StringTable<'a>,
}

impl<'a> Dynamic<'a> {
    /// Finds it through the segments, as the system does, because a file may have no sections.
    ///
    /// # Errors
    /// If `data` is damaged or is no library for this system. The text says why.
    pub fn read(data: impl ReadRef<'a>) -> Result<Self, String> {
        let segments = Header::parse(data).and_then(|it| it.program_headers(ENDIAN, data));
        let segments = segments.map_err(|error| error.to_string())?;
        let entries = segments
            .iter()
            .find_map(|segment| segment.dynamic(ENDIAN, data).transpose())
            .ok_or("it has no dynamic section")?
            .map_err(|error| error.to_string())?;
        let values_of = |tag: u32| {
            let wanted = (entries.iter()).filter(move |entry| entry.tag32(ENDIAN) == Some(tag));
            wanted.map(|entry| widen(entry.d_val(ENDIAN)))
        };
        let string_table = || {
            let address = values_of(elf::DT_STRTAB).next()?;
            let size = values_of(elf::DT_STRSZ).next()?;
            let mut mapped = segments.iter().filter(|s| s.p_type(ENDIAN) == elf::PT_LOAD);
            let offset = mapped.find_map(|segment| {
                let (start, size) = segment.file_range(ENDIAN);
                let within = address.checked_sub(widen(segment.p_vaddr(ENDIAN)))?;
                start.checked_add(within).filter(|_| within < size)
            })?;
            let bytes = data.read_bytes_at(offset, size).ok()?;
            Some(StringTable::new(bytes, 0, size))
        };
        let strings = string_table().ok_or("its dynamic section is blank")?;
        let texts_of = |tag| {
            let bytes = values_of(tag).filter_map(|at| strings.get(at.try_into().ok()?).ok());
            bytes.map(String::from_utf8_lossy)
        };
        let lists = texts_of(elf::DT_RUNPATH).chain(texts_of(elf::DT_RPATH));
        Ok(Self {
            needed: texts_of(elf::DT_NEEDED).map(String::from).collect(),
            search_path: lists
                .flat_map(|list| Vec::from_iter(list.split(':').map(String::from)))
                .collect(),
            strings,
        })
    }
}

/// A header's field, which has 32 or 64 bits depending on the system.
pub fn widen(word: impl Into<u64>) -> u64 {
    word.into()
}
