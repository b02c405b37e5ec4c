//! The number of the format of something that is kept in the cluster.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Reads any format up to the `LATEST`. A later one has fields that our next write would drop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format<const LATEST: u32>;

impl<const LATEST: u32> Serialize for Format<LATEST> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(LATEST)
    }
}

impl<'de, const LATEST: u32> Deserialize<'de> for Format<LATEST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            version if version <= LATEST => Ok(Self),
            version => Err(Error::custom(format!("its format, {version}, is of a later release"))),
        }
    }
}
