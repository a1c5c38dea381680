//! The types of CEL, as far as they are checked. Whatever is not known is `Dyn`, which fits everywhere.

use std::fmt;
use std::rc::Rc;

use super::schemas::Object;

#[derive(Clone)]
pub enum Type {
    Dyn,
    /// A fault has been reported within, which is reason enough.
    Faulty,
    /// `bool`, `bytes`, `double`, `duration`, `int`, `null`, `string`, `timestamp` or `uint`.
    Simple(&'static str),
    List(Rc<Type>),
    Map(Rc<Type>, Rc<Type>),
    Optional(Rc<Type>),
    Object(Object),
}

pub const BOOL: Type = Type::Simple("bool");
pub const INT: Type = Type::Simple("int");
pub const STRING: Type = Type::Simple("string");

impl Type {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Dyn | Self::Faulty)
    }

    /// What is left of it as the type of a variable.
    pub fn erased(&self) -> Self {
        match self {
            Self::Simple(_) => self.clone(),
            Self::List(item) => Self::List(item.erased().into()),
            Self::Map(key, value) => Self::Map(key.erased().into(), value.erased().into()),
            _ => Self::Dyn,
        }
    }

    /// Whether it could be one of these simple types.
    pub fn may_be(&self, names: &[&str]) -> bool {
        self.is_open() || matches!(self, Self::Simple(own) if names.contains(own))
    }

    /// Whether the two could be one type.
    pub fn fits(&self, other: &Self) -> bool {
        let is_nullable = |own: &Self| {
            matches!(
                own,
                Self::Object(_) | Self::Optional(_) | Self::Simple("timestamp" | "duration" | "null")
            )
        };
        match (self, other) {
            _ if self.is_open() || other.is_open() => true,
            (Self::Simple("null"), other) | (other, Self::Simple("null")) => is_nullable(other),
            (Self::Simple(a), Self::Simple(b)) => a == b,
            (Self::List(a), Self::List(b)) | (Self::Optional(a), Self::Optional(b)) => a.fits(b),
            (Self::Map(key, a), Self::Map(other_key, b)) => key.fits(other_key) && a.fits(b),
            (Self::Object(_), Self::Object(_)) => true,
            _ => false,
        }
    }

    /// The type that all have, if they plainly have one.
    pub fn common(mut all: impl Iterator<Item = Self>) -> Self {
        let Some(first) = all.next() else { return Self::Dyn };
        let name = first.to_string();
        if all.all(|other| other.to_string() == name) { first } else { Self::Dyn }
    }

    /// Variables can nest lists without end, and their names with them.
    pub fn depth(&self) -> usize {
        match self {
            Self::List(inner) | Self::Optional(inner) => 1 + inner.depth(),
            Self::Map(key, value) => 1 + key.depth().max(value.depth()),
            _ => 0,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dyn => f.write_str("dyn"),
            Self::Faulty => f.write_str("!error!"),
            Self::Simple(name) => f.write_str(name),
            Self::List(item) => write!(f, "list({item})"),
            Self::Map(key, value) => write!(f, "map({key}, {value})"),
            Self::Optional(value) => write!(f, "optional_type({value})"),
            Self::Object(object) => f.write_str(&object.name),
        }
    }
}
