//! How jobs are put in groups.

use std::fmt;
use std::str::FromStr;

/// How a scheduler groups its jobs. It parses from `FIFO` and `PARA`, in any letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// All jobs are in one group, named `FIFO`.
    Fifo,
    /// There is a group for each name.
    #[default]
    Para,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Mode::Fifo { "FIFO" } else { "PARA" })
    }
}

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(text: &str) -> Result<Self, UnknownMode> {
        let is_named = |mode: &Mode| mode.to_string().eq_ignore_ascii_case(text.trim());
        [Mode::Fifo, Mode::Para]
            .into_iter()
            .find(is_named)
            .ok_or_else(|| UnknownMode(text.to_owned()))
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Mode {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

/// This text is not a [`Mode`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown mode {0:?}: the modes are FIFO and PARA")]
pub struct UnknownMode(String);
