//! Splits a CEL expression into tokens. The API server has compiled it, so this need not tell what is wrong with one.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// A literal, with the name of its type.
    Literal(&'static str),
    Sign(&'static str),
}

/// Longer ones first.
const SIGNS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "+", "-", "*", "/", "%", "!", "?", ":", ".", ",", "(", ")",
    "[", "]", "{", "}",
];

/// Each token with the byte at which it starts.
pub fn tokens(source: &str) -> Option<Vec<(usize, Token<'_>)>> {
    let (mut tokens, mut rest) = (Vec::new(), source.trim_start());
    while !rest.is_empty() {
        let length = if rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else {
            let (length, token) =
                text(rest).or_else(|| number(rest)).or_else(|| word(rest)).or_else(|| sign(rest))?;
            tokens.push((source.len() - rest.len(), token));
            length
        };
        rest = rest.get(length..)?.trim_start();
    }
    Some(tokens)
}

fn text(rest: &str) -> Option<(usize, Token<'static>)> {
    let quoted = rest.trim_start_matches(['r', 'R', 'b', 'B']);
    let prefix = Some(&rest[..rest.len() - quoted.len()]).filter(|prefix| prefix.len() <= 2)?;
    let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| quoted.starts_with(quote))?;
    let mut end = prefix.len() + quote.len();
    while !rest.as_bytes().get(end..)?.starts_with(quote.as_bytes()) {
        end += if *rest.as_bytes().get(end)? == b'\\' && !prefix.contains(['r', 'R']) { 2 } else { 1 };
    }
    Some((end + quote.len(), Token::Literal(if prefix.contains(['b', 'B']) { "bytes" } else { "string" })))
}

fn number(rest: &str) -> Option<(usize, Token<'static>)> {
    let (bytes, is_hex) = (rest.as_bytes(), rest.starts_with("0x"));
    let belongs = |position: usize| match bytes[position] {
        b'.' => bytes.get(position + 1).is_some_and(u8::is_ascii_digit),
        b'+' | b'-' => !is_hex && position > 0 && bytes[position - 1].eq_ignore_ascii_case(&b'e'),
        byte => byte.is_ascii_digit() || (position > 0 && byte.is_ascii_alphabetic()),
    };
    let digits = &rest[..(0..bytes.len()).take_while(|&position| belongs(position)).count()];
    let kind = match () {
        () if digits.is_empty() => return None,
        () if digits.ends_with(['u', 'U']) => "uint",
        () if !is_hex && digits.contains(['.', 'e', 'E']) => "double",
        () => "int",
    };
    Some((digits.len(), Token::Literal(kind)))
}

fn word(rest: &str) -> Option<(usize, Token<'_>)> {
    let word = rest.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next()?;
    let token = match word {
        "" => return None,
        "true" | "false" => Token::Literal("bool"),
        "null" => Token::Literal("null"),
        "in" => Token::Sign("in"),
        name => Token::Name(name),
    };
    Some((word.len(), token))
}

fn sign(rest: &str) -> Option<(usize, Token<'static>)> {
    SIGNS.into_iter().find(|sign| rest.starts_with(sign)).map(|sign| (sign.len(), Token::Sign(sign)))
}
