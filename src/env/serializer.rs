//! Records to bytes and back, in the format that `spark.serializer` names.

use std::any::type_name;
use std::fmt::Display;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Error, Result};

/// What a record must be to cross a shuffle, sit in a cache or reach the driver.
pub trait Data: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Data for T {}

/// Any error of a [`Serializer`].
pub type SerializerError = Box<dyn std::error::Error + Send + Sync>;

/// Reads the expected type from the deserializer that it is given.
pub type ReadValue<'a> =
    dyn FnMut(&mut dyn erased_serde::Deserializer<'_>) -> Result<(), erased_serde::Error> + 'a;

/// A data format of your own: any serde format fits, through [`erased_serde`].
pub trait Serializer: Send + Sync + 'static {
    /// Appends one value to `out`.
    fn serialize(
        &self,
        value: &dyn erased_serde::Serialize,
        out: &mut Vec<u8>,
    ) -> Result<(), SerializerError>;

    /// Calls `read` with a deserializer over `bytes`, which are those of exactly one value.
    fn deserialize(&self, bytes: &[u8], read: &mut ReadValue<'_>) -> Result<(), SerializerError>;
}

struct Json;

impl Serializer for Json {
    fn serialize(
        &self,
        value: &dyn erased_serde::Serialize,
        out: &mut Vec<u8>,
    ) -> Result<(), SerializerError> {
        Ok(serde_json::to_writer(out, value)?)
    }

    fn deserialize(&self, bytes: &[u8], read: &mut ReadValue<'_>) -> Result<(), SerializerError> {
        let mut json = serde_json::Deserializer::from_slice(bytes);
        Ok(read(&mut <dyn erased_serde::Deserializer>::erase(
            &mut json,
        ))?)
    }
}

/// The serializer in use.
#[derive(Clone)]
pub(crate) enum Format {
    /// Kept apart from the trait so that it compiles into the loops over records.
    Postcard,
    /// Each value follows its length.
    Erased(Arc<dyn Serializer>),
}

/// Records as bytes. The count is kept because a record can take no bytes at all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) records: u32,
    #[serde(with = "serde_bytes")]
    pub(crate) bytes: Vec<u8>,
}

impl Chunk {
    const FULL: usize = 60 * 1024;

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= Self::FULL || self.records as usize >= Self::FULL
    }

    pub(crate) fn clear(&mut self) {
        self.records = 0;
        self.bytes.clear();
    }
}

struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

impl Format {
    /// The names that need no registration. Spark's class names stand for the default.
    pub(crate) fn built_in() -> Vec<(String, Self)> {
        vec![
            ("postcard".into(), Self::Postcard),
            ("json".into(), Self::Erased(Arc::new(Json))),
            (
                "org.apache.spark.serializer.JavaSerializer".into(),
                Self::Postcard,
            ),
            (
                "org.apache.spark.serializer.KryoSerializer".into(),
                Self::Postcard,
            ),
        ]
    }

    #[inline]
    pub(crate) fn append<T: Serialize>(&self, record: &T, chunk: &mut Chunk) -> Result<()> {
        chunk.records += 1;
        match self {
            Self::Postcard => postcard::serialize_with_flavor(record, Append(&mut chunk.bytes))
                .map_err(|error| self.failure::<T>("serialize", &error)),
            Self::Erased(serializer) => append_erased(&**serializer, record, &mut chunk.bytes)
                .map_err(|error| self.failure::<T>("serialize", &error)),
        }
    }

    /// Decodes the record at the start of `bytes`, and moves past it.
    #[inline]
    pub(crate) fn take<T: DeserializeOwned>(&self, bytes: &mut &[u8]) -> Result<T> {
        let (record, rest) = match self {
            Self::Postcard => postcard::take_from_bytes(bytes)
                .map_err(|error| self.failure::<T>("deserialize", &error))?,
            Self::Erased(serializer) => take_erased(&**serializer, bytes)
                .map_err(|error| self.failure::<T>("deserialize", &error))?,
        };
        *bytes = rest;
        Ok(record)
    }

    /// A chunk of one value.
    pub(crate) fn encode<T: Serialize>(&self, value: &T) -> Result<Chunk> {
        let mut chunk = Chunk::default();
        self.append(value, &mut chunk)?;
        Ok(chunk)
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, mut bytes: &[u8]) -> Result<T> {
        self.take(&mut bytes)
    }

    /// The records of several chunks.
    pub(crate) fn decode_all<T: DeserializeOwned>(&self, chunks: Vec<Chunk>) -> Result<Vec<T>> {
        let mut records =
            Vec::with_capacity(chunks.iter().map(|chunk| chunk.records as usize).sum());
        for chunk in chunks {
            let mut rest = &chunk.bytes[..];
            for _ in 0..chunk.records {
                records.push(self.take(&mut rest)?);
            }
        }
        Ok(records)
    }

    #[cold]
    fn failure<T>(&self, action: &str, error: &dyn Display) -> Error {
        let hint = match self {
            Self::Postcard => {
                " (types with serde's flatten, untagged, tag or skip_serializing_if need spark.serializer=json)"
            }
            Self::Erased(_) => "",
        };
        Error::Serialization(format!(
            "cannot {action} {}: {error}{hint}",
            type_name::<T>()
        ))
    }
}

fn append_erased(
    serializer: &dyn Serializer,
    record: &dyn erased_serde::Serialize,
    out: &mut Vec<u8>,
) -> Result<(), SerializerError> {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    serializer.serialize(record, out)?;
    let length = u32::try_from(out.len() - start)?;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

fn take_erased<'a, T: DeserializeOwned>(
    serializer: &dyn Serializer,
    bytes: &'a [u8],
) -> Result<(T, &'a [u8]), SerializerError> {
    let (own, rest) = bytes
        .split_first_chunk()
        .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize))
        .ok_or("the record is cut short")?;
    let mut record = None;
    serializer.deserialize(own, &mut |from| {
        erased_serde::deserialize(from).map(|read| record = Some(read))
    })?;
    Ok((record.ok_or("the serializer read no value")?, rest))
}
