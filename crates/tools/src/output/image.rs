//! Checks the images in a result against what model APIs accept.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use imagesize::ImageType;
use rpi_agent::TextContentOrImage;
use rpi_ai::ImageContent;

use super::overflow;

const MIME_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGES: usize = 20;
const MAX_BASE64_BYTES: usize = 5 << 20;
const MAX_TOTAL_BASE64_BYTES: usize = 20 << 20;
const MAX_SIDE_PIXELS: usize = 8000;
/// How much of data that is not base64 the model is shown. Such data is often an error message.
const QUOTED_CHARS: usize = 200;

/// What becomes of an image that is too large for a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LargeImages {
    /// It is saved to a file, which a text names in its place.
    Replaced,
    /// It stays, because the host scales images down afterwards, as `rpi` does.
    Kept,
    /// A text takes its place, and the history keeps the image.
    LeftOut,
}

pub(super) fn is_well_formed(data: &str, mime_type: &str) -> bool {
    MIME_TYPES.contains(&mime_type) && !data.is_empty() && STANDARD.decode(data).is_ok()
}

/// Normalises each image of `content`, or replaces it by a text that says what is wrong with it.
pub(super) fn normalise_all(content: &mut [TextContentOrImage], large: LargeImages) {
    let (mut count, mut room) = (0, MAX_TOTAL_BASE64_BYTES);
    for block in content {
        let TextContentOrImage::Image(image) = block else {
            continue;
        };
        let normalised = match count {
            MAX_IMAGES => Err(format!("a result may have at most {MAX_IMAGES} images")),
            _ => normalise(image, large, room),
        };
        match normalised {
            Ok(()) => (count, room) = (count + 1, room.saturating_sub(image.data.len())),
            Err(why) => *block = TextContentOrImage::text(format!("[image left out: {why}]")),
        }
    }
}

/// Corrects the type and the encoding of an image that is about to be sent to a model.
///
/// # Errors
/// Says why model APIs would refuse the image even so.
pub fn normalise_image(image: &mut ImageContent) -> Result<(), String> {
    normalise(image, LargeImages::LeftOut, MAX_BASE64_BYTES)
}

/// `room` is how many bytes of images the result may still take.
fn normalise(image: &mut ImageContent, large: LargeImages, room: usize) -> Result<(), String> {
    let bytes = decode(&mut image.data)?;
    let tail = &bytes[bytes.len().saturating_sub(4096)..];
    let ends_in = |mark: &[u8]| tail.windows(mark.len()).any(|window| window == mark);
    let (format, is_whole) = match imagesize::image_type(&bytes) {
        Ok(ImageType::Png) => ("png", ends_in(b"IEND")),
        // Cameras append data of their own, so the end marker of a JPEG may be anywhere.
        Ok(ImageType::Jpeg) => ("jpeg", bytes.windows(2).rev().any(|w| w == b"\xff\xd9")),
        Ok(ImageType::Gif) => ("gif", ends_in(b"\0;")),
        Ok(ImageType::Webp) => (
            "webp",
            riff_length(&bytes).is_some_and(|n| n <= bytes.len()),
        ),
        // `rpi` converts these when it scales.
        Ok(ImageType::Bmp) if large == LargeImages::Kept => ("bmp", true),
        _ => return Err("its data is not PNG, JPEG, GIF or WebP".into()),
    };
    let size = imagesize::blob_size(&bytes).ok();
    let size = size.filter(|size| is_whole && size.width > 0 && size.height > 0);
    let size = size.ok_or_else(|| format!("its {format} data is cut short or damaged"))?;
    let is_too_large = size.width.max(size.height) > MAX_SIDE_PIXELS
        || image.data.len() > MAX_BASE64_BYTES.min(room);
    if is_too_large && large != LargeImages::Kept {
        let place = match large {
            LargeImages::Replaced => format!("; {}", overflow::save(&bytes, format)),
            _ => String::new(),
        };
        return Err(format!(
            "with {}x{} pixels in {} bytes it is too large for a model{place}",
            size.width,
            size.height,
            bytes.len(),
        ));
    }
    image.mime_type = format!("image/{format}");
    Ok(())
}

/// Gives the bytes of an image, and rewrites `data` as plain padded base64 if it is a data URL, is
/// broken into lines, lacks its padding or uses the URL-safe alphabet.
fn decode(data: &mut String) -> Result<Vec<u8>, String> {
    if data.trim_start().is_empty() {
        return Err("it has no data".into());
    }
    STANDARD.decode(&*data).or_else(|_| {
        let payload = data
            .split_once(";base64,")
            .map_or(&**data, |(_, rest)| rest);
        let digits = payload.bytes().filter_map(|byte| match byte {
            b'-' => Some(b'+'),
            b'_' => Some(b'/'),
            _ => (byte != b'=' && !byte.is_ascii_whitespace()).then_some(byte),
        });
        let Ok(bytes) = STANDARD_NO_PAD.decode(digits.collect::<Vec<_>>()) else {
            let start: String = data.chars().take(QUOTED_CHARS).collect();
            return Err(format!("its data is not base64, and begins {start:?}"));
        };
        *data = STANDARD.encode(&bytes);
        Ok(bytes)
    })
}

/// The length that a RIFF file's header claims for the file.
fn riff_length(bytes: &[u8]) -> Option<usize> {
    let rest = u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?);
    usize::try_from(rest).ok()?.checked_add(8)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One pixel.
    const GIF: &str = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAICRAEAOw==";

    fn image(data: &str, mime_type: &str) -> TextContentOrImage {
        TextContentOrImage::Image(ImageContent {
            kind: Default::default(),
            data: data.into(),
            mime_type: mime_type.into(),
        })
    }

    /// The type and data of each image, or the text in its place.
    fn for_model(mut content: Vec<TextContentOrImage>) -> Vec<String> {
        normalise_all(&mut content, LargeImages::Kept);
        let describe = |block| match block {
            TextContentOrImage::Image(image) => format!("{} {}", image.mime_type, image.data),
            TextContentOrImage::Text(text) => text.text,
        };
        content.into_iter().map(describe).collect()
    }

    #[test]
    fn each_usual_spelling_becomes_plain_base64_of_the_real_type() {
        for data in [
            GIF.into(),
            format!("data:image/png;base64,{GIF}"),
            format!("{}\r\n{}\n", &GIF[..20], &GIF[20..]),
            GIF.replace('/', "_").replace('=', ""),
        ] {
            let content = vec![image(&data, "image/png")];
            assert_eq!(for_model(content), [format!("image/gif {GIF}")], "{data}");
        }
    }

    #[test]
    fn what_no_model_takes_becomes_a_text_that_says_why() {
        for (data, why) in [
            (" ", "it has no data"),
            (
                "Error: not found!",
                r#"not base64, and begins "Error: not found!""#,
            ),
            ("QUJDREVGR0hJSktMTU5PUA==", "not PNG, JPEG, GIF or WebP"),
            (&GIF[..40], "its gif data is cut short"),
        ] {
            let [text] = for_model(vec![image(data, "image/gif")])
                .try_into()
                .unwrap();
            assert!(text.contains(why), "{text}");
        }
        let many = for_model(vec![image(GIF, ""); MAX_IMAGES + 1]);
        assert!(many[MAX_IMAGES - 1].ends_with(GIF) && many[MAX_IMAGES].contains("at most 20"));
    }
}
