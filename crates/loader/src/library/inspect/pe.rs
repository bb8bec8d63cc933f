//! Inspects a Windows DLL.

use object::read::pe::{PeFile, optional_header_magic};
use object::{Object, ReadRef, pe};
use rpi_ext_registry::LoadCause;

use super::{Inspection, check_length, damaged, is_entry_point};

#[cfg(target_pointer_width = "64")]
type Headers = pe::ImageNtHeaders64;
#[cfg(not(target_pointer_width = "64"))]
type Headers = pe::ImageNtHeaders32;

pub(super) fn inspect<'a>(data: impl ReadRef<'a>, length: u64) -> Result<Inspection, LoadCause> {
    let is_64_bits =
        optional_header_magic(data).map_err(damaged)? == pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC;
    if is_64_bits != (usize::BITS == 64) {
        return Err(LoadCause::Foreign(format!(
            "it is not built for {} bits",
            usize::BITS
        )));
    }
    let file = PeFile::<Headers, _>::parse(data).map_err(damaged)?;
    let mapped_length = file.section_table().max_section_file_offset();
    check_length(length, mapped_length)?;
    let (imports, exports) = (
        file.imports().map_err(damaged)?,
        file.exports().map_err(damaged)?,
    );
    let libraries = imports
        .iter()
        .map(|import| String::from_utf8_lossy(import.library()).into_owned());
    let mut needed: Vec<_> = libraries.collect();
    needed.dedup();
    Ok(Inspection {
        lacks_entry_point: !exports.iter().any(|export| is_entry_point(export.name())),
        needed,
        mapped_length,
        ..Inspection::default()
    })
}
