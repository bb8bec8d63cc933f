//! Hashes the structure of types: their names, fields and variants, at any depth.
//!
//! It deserialises each type from made-up data and records what the type asks for. One pass sees one
//! variant of each enum, so passes are repeated until every variant has been seen.

use std::any::type_name;
use std::collections::HashSet;

use serde::Deserialize;
use serde::de::value::Error;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error as _, IntoDeserializer, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

/// A type that contains itself is followed for this many steps in one pass.
const MAX_STEPS: usize = 256;

#[derive(Default)]
pub(super) struct Shapes {
    hash: u64,
    /// The enums that this pass meets, in order, each with the variant to take.
    choices: Vec<Choice>,
    next_choice: usize,
    /// The enums that have had, or are having, all their variants taken.
    known: HashSet<&'static str>,
    steps: usize,
}

struct Choice {
    variant: usize,
    variants: usize,
}

impl Shapes {
    pub(super) fn add<'de, T: Deserialize<'de>>(&mut self) {
        loop {
            (self.next_choice, self.steps) = (0, 0);
            // A type may refuse the made-up data. What it asked for until then still counts.
            let _ = T::deserialize(&mut *self);
            let is_last = |choice: &mut Choice| choice.variant + 1 >= choice.variants;
            while self.choices.pop_if(is_last).is_some() {}
            match self.choices.last_mut() {
                Some(choice) => choice.variant += 1,
                None => return,
            }
        }
    }

    pub(super) fn hash(&self) -> u64 {
        self.hash
    }

    /// This is the step of FNV-1a. The standard hasher may differ between two builds of Rust.
    fn record(&mut self, words: &[&str]) -> Result<(), Error> {
        for byte in words.iter().flat_map(|word| word.bytes().chain([0xFF])) {
            self.hash = (self.hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        }
        self.steps += 1;
        match self.steps < MAX_STEPS {
            true => Ok(()),
            false => Err(Error::custom("too deep")),
        }
    }

    fn choose(&mut self, enum_type: &'static str, variants: usize) -> usize {
        if self.next_choice == self.choices.len() {
            self.choices.push(Choice {
                variant: 0,
                variants: if self.known.insert(enum_type) {
                    variants
                } else {
                    1
                },
            });
        }
        self.next_choice += 1;
        self.choices[self.next_choice - 1].variant
    }
}

macro_rules! scalars {
    ($($method:ident => $visit:ident($($value:expr)?),)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.record(&[stringify!($method)])?;
            visitor.$visit($($value)?)
        }
    )+};
}

impl<'de> Deserializer<'de> for &mut Shapes {
    type Error = Error;

    // Strings are `{}`, because some fields parse theirs as JSON.
    scalars! {
        deserialize_any => visit_unit(),
        deserialize_ignored_any => visit_unit(),
        deserialize_unit => visit_unit(),
        deserialize_bool => visit_bool(true),
        deserialize_i8 => visit_i8(1),
        deserialize_i16 => visit_i16(1),
        deserialize_i32 => visit_i32(1),
        deserialize_i64 => visit_i64(1),
        deserialize_u8 => visit_u8(1),
        deserialize_u16 => visit_u16(1),
        deserialize_u32 => visit_u32(1),
        deserialize_u64 => visit_u64(1),
        deserialize_f32 => visit_f32(1.0),
        deserialize_f64 => visit_f64(1.0),
        deserialize_char => visit_char('x'),
        deserialize_str => visit_borrowed_str("{}"),
        deserialize_string => visit_borrowed_str("{}"),
        deserialize_identifier => visit_borrowed_str("{}"),
        deserialize_bytes => visit_borrowed_bytes(b"{}"),
        deserialize_byte_buf => visit_borrowed_bytes(b"{}"),
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.record(&["option"])?;
        visitor.visit_some(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.record(&[name])?;
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.record(&[name])?;
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.record(&["sequence"])?;
        visitor.visit_seq(Items(self, 1))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.record(&["map"])?;
        visitor.visit_map(Items(self, 1))
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.record(&["tuple", &length.to_string()])?;
        visitor.visit_seq(Items(self, length))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.record(fields)?;
        visitor.visit_seq(Items(self, fields.len()))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // The type's name tells one `Result` from another. It is not hashed, as it is not stable.
        let variant = self.choose(type_name::<V::Value>(), variants.len());
        self.record(&[variants.get(variant).unwrap_or(&"")])?;
        visitor.visit_enum(Variant(self, variant))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The elements of a sequence or map, with the number that are left.
struct Items<'a>(&'a mut Shapes, usize);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let Some(left) = self.1.checked_sub(1) else {
            return Ok(None);
        };
        self.1 = left;
        seed.deserialize(&mut *self.0).map(Some)
    }
}

impl<'de> MapAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.0)
    }
}

/// An enum, with the index of the variant that this pass takes.
struct Variant<'a>(&'a mut Shapes, usize);

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Error> {
        Ok((seed.deserialize((self.1 as u32).into_deserializer())?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_struct("", fields, visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hash of a message whose innermost enum, in the last of several variants, is as given.
    macro_rules! hash_with {
        ($($inner:tt)*) => {{
            #[derive(Deserialize)]
            #[allow(dead_code)]
            enum Inner { $($inner)* }
            #[derive(Deserialize)]
            #[allow(dead_code)]
            enum Outer { A, B(Result<u8, String>), C { first: Result<(), ()>, rest: Vec<Option<Result<u8, Inner>>> } }
            let mut shapes = Shapes::default();
            shapes.add::<Outer>();
            shapes.hash()
        }};
    }

    #[test]
    fn any_change_deep_inside_a_message_changes_its_hash() {
        let original = hash_with!(X, Y { a: u32, b: String });
        assert_eq!(original, hash_with!(X, Y { a: u32, b: String }));
        let changed = [
            original,
            hash_with!(X, Y { a: u32, b: String }, Z),
            hash_with!(Y { a: u32, b: String }, X),
            hash_with!(X(bool), Y { a: u32, b: String }),
            hash_with!(X, Y { b: u32, a: String }),
            hash_with!(X, Y { a: i32, b: String }),
            hash_with!(X, Y { a: u32, b: Option<String> }),
            hash_with!(X, Y { a: u32, b: Vec<Outer> }),
        ];
        assert_eq!(HashSet::from(changed).len(), changed.len());
    }

    #[test]
    fn the_types_of_the_registry_are_reached() {
        let mut shapes = Shapes::default();
        shapes.add::<crate::wire::Loaded>();
        for name in ["::Descriptor", "::RegisteredRendererKind", "::LoadCause"] {
            assert!(
                shapes.known.iter().any(|known| known.ends_with(name)),
                "{name}"
            );
        }
    }
}
