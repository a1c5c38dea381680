//! JSON as the original compresses it: zstd, then base64.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ruzstd::decoding::StreamingDecoder;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::Value;

const MAX_UNPACKED_BYTES: u64 = 2 << 20;

pub fn pack(value: &Value) -> String {
    BASE64_STANDARD.encode(compress_to_vec(value.to_string().as_bytes(), CompressionLevel::Fastest))
}

pub fn unpack(text: &str) -> Result<Value, &'static str> {
    let packed = BASE64_STANDARD.decode(text).map_err(|_| "is not base64")?;
    let (not_zstd, mut json) = ("is not compressed with zstd", Vec::new());
    let decoder = StreamingDecoder::new(packed.as_slice()).map_err(|_| not_zstd)?;
    decoder.take(MAX_UNPACKED_BYTES + 1).read_to_end(&mut json).map_err(|_| not_zstd)?;
    if json.len() as u64 > MAX_UNPACKED_BYTES {
        return Err("unpacks to more than 2 MiB");
    }
    serde_json::from_slice(&json).map_err(|_| "does not hold JSON")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_packed_comes_back_and_all_else_is_refused() {
        let small = json!({"db-0": "a"});
        for (text, expected) in [
            (pack(&small), Ok(small.clone())),
            ("!".to_owned(), Err("is not base64")),
            ("e30=".to_owned(), Err("is not compressed with zstd")),
            (pack(&small)[..16].to_owned(), Err("is not compressed with zstd")),
            (pack(&"a".repeat(2 << 20).into()), Err("unpacks to more than 2 MiB")),
        ] {
            assert_eq!(unpack(&text), expected);
        }
    }
}
