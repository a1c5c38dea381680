//! The short hashes in the names of revisions.

const FNV_OFFSET: u32 = 0x811c_9dc5;
const FNV_PRIME: u32 = 0x0100_0193;
/// What stands for each decimal digit, so that no word can come out.
const DIGITS: &[u8; 10] = b"456789bcdf";

/// FNV-1 of `content` and the number of collisions so far, as upstream names a StatefulSet's revisions.
pub fn name_suffix(content: &[u8], collisions: u32) -> String {
    without_vowels(hash(content, collisions))
}

/// The number behind [`name_suffix`].
pub fn hash(content: &[u8], collisions: u32) -> u32 {
    let collisions = collisions.to_string();
    let bytes = content.iter().copied().chain(collisions.bytes());
    bytes.fold(FNV_OFFSET, |hash, byte| hash.wrapping_mul(FNV_PRIME) ^ u32::from(byte))
}

/// A hash as it appears in a name.
pub fn without_vowels(hash: u32) -> String {
    hash.to_string().bytes().map(|digit| char::from(DIGITS[usize::from(digit - b'0')])).collect()
}

/// The start of `name`, at most `length` bytes of it.
pub fn shortened(name: &str, length: usize) -> &str {
    &name[..name.floor_char_boundary(length)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_is_fnv_1_in_letters_that_spell_nothing() {
        // FNV-1 of "0" is 84696367.
        assert_eq!(name_suffix(b"", 0), "d8bfb7bc");
        assert_ne!(name_suffix(b"a", 0), name_suffix(b"a", 1));
    }
}
