//! Converts keys and values that are one number, in the big-endian bytes of Kafka's serializers.

use super::writer::FormatWriter;
use crate::record::{Field, Value};

/// The number that one of Kafka's converters takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberFormat {
    Short,
    Integer,
    Long,
    Float,
    Double,
}

impl NumberFormat {
    pub const ALL: [Self; 5] = [Self::Short, Self::Integer, Self::Long, Self::Float, Self::Double];

    pub fn read(self, bytes: &[u8]) -> Result<Value, String> {
        let value = match self {
            Self::Short => bytes.try_into().map(|bytes| Value::Int(i16::from_be_bytes(bytes).into())),
            Self::Integer => bytes.try_into().map(|bytes| Value::Int(i32::from_be_bytes(bytes).into())),
            Self::Long => bytes.try_into().map(|bytes| Value::Int(i64::from_be_bytes(bytes))),
            Self::Float => bytes.try_into().map(|bytes| Value::Float32(f32::from_be_bytes(bytes))),
            Self::Double => bytes.try_into().map(|bytes| Value::Float64(f64::from_be_bytes(bytes))),
        };
        value.map_err(|_| {
            format!("has {} bytes, which {self:?}Converter cannot read; check the connector's converters", bytes.len())
        })
    }
}

impl FormatWriter for NumberFormat {
    fn write(&self, _: &Field, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        let bytes = match (self, value.plain()) {
            (Self::Short, Value::Int(number)) => {
                i16::try_from(*number).ok().map(|number| number.to_be_bytes().to_vec())
            }
            (Self::Integer, Value::Int(number)) => {
                i32::try_from(*number).ok().map(|number| number.to_be_bytes().to_vec())
            }
            (Self::Long, Value::Int(number)) => Some(number.to_be_bytes().to_vec()),
            (Self::Float, Value::Float32(number)) => Some(number.to_be_bytes().to_vec()),
            (Self::Double, Value::Float32(number)) => Some(f64::from(*number).to_be_bytes().to_vec()),
            (Self::Double, Value::Float64(number)) => Some(number.to_be_bytes().to_vec()),
            _ => None,
        };
        let unfit = || {
            format!(
                "{self:?}Converter takes only a number that fits it; pick one with the transform ExtractField, or use a wider converter"
            )
        };
        bytes.map(|bytes| out.extend(bytes)).ok_or_else(unfit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Type;

    #[test]
    fn numbers_have_the_bytes_of_kafkas_serializers_and_are_never_cut() {
        let write = |format: NumberFormat, value: &Value| {
            let mut out = Vec::new();
            format.write(&Field::new("", Type::Any, false), value, &mut out).map(|()| out)
        };
        for (format, value, bytes) in [
            (NumberFormat::Short, Value::Int(-2), &[0xff, 0xfe][..]),
            (NumberFormat::Integer, Value::Int(258), &[0, 0, 1, 2]),
            (NumberFormat::Long, Value::Int(1), &[0, 0, 0, 0, 0, 0, 0, 1]),
            (NumberFormat::Float, Value::Float32(1.0), &[0x3f, 0x80, 0, 0]),
            (NumberFormat::Double, Value::Float64(-2.0), &[0xc0, 0, 0, 0, 0, 0, 0, 0]),
        ] {
            assert_eq!((write(format, &value).unwrap(), format.read(bytes).unwrap()), (bytes.to_vec(), value));
            assert!(format.read(&bytes[1..]).is_err());
        }
        assert!(write(NumberFormat::Short, &Value::Int(40_000)).is_err());
    }
}
