//! Turns tokens into a tree in which each node has the position at which upstream reports its faults.

use super::lexer::{Token, tokens};

/// A deeper expression goes unchecked.
const DEEPEST: usize = 100;
/// Loosest first.
const LEVELS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["*", "/", "%"]];

pub struct Node<'a> {
    pub at: usize,
    pub kind: Kind<'a>,
    pub parts: Vec<Node<'a>>,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind<'a> {
    Literal(&'static str),
    Name(&'a str),
    Field {
        name: &'a str,
        is_optional: bool,
    },
    Index {
        is_optional: bool,
    },
    /// `?` is the conditional. `||` and `&&` have any number of parts.
    Operator(&'static str),
    Function(&'a str),
    /// The first part is the receiver.
    Method(&'a str),
    List,
    /// Keys and values in turn.
    Map,
    /// An entry of a list or a map that may be left out.
    Maybe,
}

struct Parser<'a> {
    /// In reverse.
    tokens: Vec<(usize, Token<'a>)>,
    nesting: usize,
}

pub fn parse(source: &str) -> Option<Node<'_>> {
    let mut parser = Parser { tokens: tokens(source)?.into_iter().rev().collect(), nesting: 0 };
    parser.expression().filter(|_| parser.tokens.is_empty())
}

fn node<'a>(at: usize, kind: Kind<'a>, parts: Vec<Node<'a>>) -> Option<Node<'a>> {
    let depth = 1 + parts.iter().map(|part| part.depth).max().unwrap_or_default();
    (depth <= DEEPEST).then_some(Node { at, kind, parts, depth })
}

impl<'a> Parser<'a> {
    fn take_any(&mut self, signs: &[&str]) -> Option<(usize, &'static str)> {
        match self.tokens.pop_if(|(_, token)| matches!(token, Token::Sign(sign) if signs.contains(sign)))? {
            (at, Token::Sign(sign)) => Some((at, sign)),
            _ => None,
        }
    }

    fn take(&mut self, sign: &str) -> Option<usize> {
        self.take_any(&[sign]).map(|(at, _)| at)
    }

    fn expression(&mut self) -> Option<Node<'a>> {
        self.nesting = Some(self.nesting + 1).filter(|nesting| *nesting <= DEEPEST)?;
        let mut tree = self.binary(0)?;
        if let Some(at) = self.take("?") {
            let then = self.binary(0)?;
            self.take(":")?;
            tree = node(at, Kind::Operator("?"), vec![tree, then, self.expression()?])?;
        }
        self.nesting -= 1;
        Some(tree)
    }

    fn binary(&mut self, level: usize) -> Option<Node<'a>> {
        let Some(signs) = LEVELS.get(level) else { return self.unary() };
        let mut tree = self.binary(level + 1)?;
        while let Some((at, sign)) = self.take_any(signs) {
            let mut parts = vec![tree, self.binary(level + 1)?];
            while matches!(sign, "||" | "&&") && self.take(sign).is_some() {
                parts.push(self.binary(level + 1)?);
            }
            tree = node(at, Kind::Operator(sign), parts)?;
        }
        Some(tree)
    }

    /// Two of a sign cancel out.
    fn unary(&mut self) -> Option<Node<'a>> {
        let signs = Vec::from_iter(std::iter::from_fn(|| self.take_any(&["!", "-"])));
        let operand = self.member()?;
        match signs.first().filter(|_| signs.len() % 2 == 1) {
            Some(&(at, sign)) => node(at, Kind::Operator(sign), vec![operand]),
            None => Some(operand),
        }
    }

    fn member(&mut self) -> Option<Node<'a>> {
        let mut tree = self.primary()?;
        while let Some((at, sign)) = self.take_any(&[".", "["]) {
            let is_optional = self.take("?").is_some();
            tree = if sign == "[" {
                let key = self.expression()?;
                self.take("]")?;
                node(at, Kind::Index { is_optional }, vec![tree, key])?
            } else {
                let (_, Token::Name(name)) = self.tokens.pop()? else { return None };
                match self.take("(") {
                    Some(at) => node(at, Kind::Method(name), self.entries(vec![tree], ")")?)?,
                    None => node(at, Kind::Field { name, is_optional }, vec![tree])?,
                }
            };
        }
        Some(tree)
    }

    fn primary(&mut self) -> Option<Node<'a>> {
        match self.tokens.pop()? {
            (at, Token::Literal(kind)) => node(at, Kind::Literal(kind), Vec::new()),
            (at, Token::Name(name)) => match self.take("(") {
                Some(at) => node(at, Kind::Function(name), self.entries(Vec::new(), ")")?),
                None => node(at, Kind::Name(name), Vec::new()),
            },
            (_, Token::Sign("(")) => self.expression().filter(|_| self.take(")").is_some()),
            (at, Token::Sign("[")) => node(at, Kind::List, self.entries(Vec::new(), "]")?),
            (at, Token::Sign("{")) => node(at, Kind::Map, self.entries(Vec::new(), "}")?),
            _ => None,
        }
    }

    fn entries(&mut self, mut entries: Vec<Node<'a>>, end: &str) -> Option<Vec<Node<'a>>> {
        while self.take(end).is_none() {
            let entry = match self.take("?") {
                Some(at) => node(at, Kind::Maybe, vec![self.expression()?])?,
                None => self.expression()?,
            };
            entries.push(entry);
            self.take_any(&[",", ":"]);
        }
        Some(entries)
    }
}
