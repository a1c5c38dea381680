//! Finds undefined fields and mismatched types in a CEL expression, and words them as upstream does.
//!
//! It knows the operators, the macros and the commonest functions. Any other function takes and gives anything, so this may miss
//! what upstream finds, but finds nothing else.

use std::collections::HashMap;

use super::parser::{Kind, Node, parse};
use super::types::{BOOL, INT, STRING, Type};

const NUMBERS: &[&str] = &["int", "uint", "double"];
const TIMES: &[&str] = &["timestamp", "duration"];
const MOST_FAULTS: usize = 100;
const DEEPEST_TYPE: usize = 8;
/// A longer line is not quoted.
const LONGEST_QUOTE: usize = 16_384;

/// What the expressions of a policy can name, for one kind.
pub struct Scope {
    /// Later ones hide earlier ones.
    names: Vec<(String, Type)>,
    variables: HashMap<String, Type>,
    faults: Vec<(usize, String)>,
}

impl Scope {
    pub fn new(object: Type, params: Type) -> Self {
        let names = [("object", object.clone()), ("oldObject", object), ("params", params)];
        Self {
            names: names.map(|(name, own)| (name.to_owned(), own)).into(),
            variables: HashMap::new(),
            faults: Vec::new(),
        }
    }

    /// The faults of a variable are not reported.
    pub fn define(&mut self, variable: &str, source: &str) {
        let own = parse(source).map(|tree| self.type_of(&tree));
        let is_sound = std::mem::take(&mut self.faults).is_empty();
        self.variables.insert(
            variable.to_owned(),
            own.filter(|own| is_sound && own.depth() <= DEEPEST_TYPE).map_or(Type::Dyn, |own| own.erased()),
        );
    }

    /// The faults of an expression, if it has any.
    pub fn check(&mut self, source: &str) -> Option<String> {
        self.type_of(&parse(source)?);
        let mut faults = std::mem::take(&mut self.faults);
        faults.sort_by_key(|(at, _)| *at);
        let show = |(at, message): &(usize, String)| {
            let start = source[..*at].rfind('\n').map_or(0, |end| end + 1);
            let (line, column) =
                (source[..start].matches('\n').count() + 1, source[start..*at].chars().count());
            let quote = source[start..].lines().next().filter(|quote| quote.len() <= LONGEST_QUOTE);
            let quote =
                quote.map(|quote| format!("\n | {}\n | {}^", quote.replace('\t', " "), ".".repeat(column)));
            format!("ERROR: <input>:{line}:{}: {message}{}", column + 1, quote.unwrap_or_default())
        };
        (!faults.is_empty()).then(|| Vec::from_iter(faults.iter().take(MOST_FAULTS).map(show)).join("\n"))
    }

    fn fault(&mut self, at: usize, message: String) -> Type {
        self.faults.push((at, message));
        Type::Faulty
    }

    fn type_of(&mut self, node: &Node<'_>) -> Type {
        match (node.kind, &node.parts[..]) {
            (Kind::Field { name, .. }, [Node { kind: Kind::Name("variables"), .. }]) => {
                return self.variables.get(name).cloned().unwrap_or(Type::Dyn);
            }
            (Kind::Function("has"), [Node { kind: Kind::Field { name, .. }, parts, .. }]) => {
                parts.iter().for_each(|whole| {
                    let whole = self.type_of(whole);
                    self.field(node.at, whole, name);
                });
                return BOOL;
            }
            (
                Kind::Method(name @ ("all" | "exists" | "exists_one" | "filter" | "map")),
                [range, Node { kind: Kind::Name(item), .. }, body],
            ) => {
                return self.comprehension(name, range, item, body);
            }
            // Other macros bind names too, which must not be taken for those outside.
            (Kind::Method(_), [receiver, Node { kind: Kind::Name(_), .. }, _, ..]) => {
                self.type_of(receiver);
                return Type::Dyn;
            }
            _ => {}
        }
        let parts = Vec::from_iter(node.parts.iter().map(|part| self.type_of(part)));
        let outcome = match (node.kind, &parts[..]) {
            (Kind::Literal(name), _) => Some(Type::Simple(name)),
            (Kind::Name(name), _) => Some(
                self.names.iter().rfind(|(own, _)| own == name).map_or(Type::Dyn, |(_, own)| own.clone()),
            ),
            (Kind::Field { name, is_optional }, [whole]) => Some(
                within(whole, is_optional, |whole| Some(self.field(node.at, whole.clone(), name)))
                    .unwrap_or(Type::Dyn),
            ),
            (Kind::Index { is_optional }, [whole, key]) => {
                within(whole, is_optional, |whole| entry(whole, key))
            }
            (Kind::Operator("||" | "&&"), _) => {
                for (part, own) in node.parts.iter().zip(&parts).filter(|(_, own)| !own.may_be(&["bool"])) {
                    self.fault(part.at, format!("expected type 'bool' but found '{own}'"));
                }
                Some(BOOL)
            }
            (Kind::Operator(sign), _) => operation(sign, &parts),
            (Kind::Function(name) | Kind::Method(name), _) => call(name, &parts),
            (Kind::List, _) => Some(Type::List(Type::common(parts.iter().cloned()).into())),
            _ => Some(Type::Dyn),
        };
        outcome.unwrap_or_else(|| self.fault(node.at, no_overload(node.kind, &parts)))
    }

    fn field(&mut self, at: usize, whole: Type, name: &str) -> Type {
        match whole {
            Type::Object(object) => {
                object.field(name).unwrap_or_else(|| self.fault(at, format!("undefined field '{name}'")))
            }
            Type::Map(_, value) => (*value).clone(),
            Type::Dyn | Type::Faulty | Type::Optional(_) => Type::Dyn,
            other => self.fault(at, format!("type '{other}' does not support field selection")),
        }
    }

    fn comprehension(&mut self, name: &str, range: &Node<'_>, item: &str, body: &Node<'_>) -> Type {
        let own = match self.type_of(range) {
            Type::List(own) | Type::Map(own, _) => (*own).clone(),
            Type::Dyn | Type::Faulty => Type::Dyn,
            other => self.fault(range.at, format!("expression of type '{other}' cannot be range of a comprehension (must be list, map, or dynamic)")),
        };
        self.names.push((item.to_owned(), own.clone()));
        let result = self.type_of(body);
        self.names.pop();
        if matches!(name, "all" | "exists") && !result.may_be(&["bool"]) {
            self.fault(body.at, format!("expected type 'bool' but found '{result}'"));
        }
        match name {
            "map" => Type::List(result.into()),
            "filter" => Type::List(own.into()),
            _ => BOOL,
        }
    }
}

/// Looks into a value that may be optional. What is found is optional if that was, or if the look is.
fn within(whole: &Type, is_optional: bool, look: impl FnOnce(&Type) -> Option<Type>) -> Option<Type> {
    let (found, is_optional) =
        if let Type::Optional(inner) = whole { (look(inner)?, true) } else { (look(whole)?, is_optional) };
    Some(if is_optional { Type::Optional(found.into()) } else { found })
}

fn entry(whole: &Type, key: &Type) -> Option<Type> {
    match whole {
        Type::List(item) => key.may_be(&["int"]).then(|| (**item).clone()),
        Type::Map(own, value) => own.fits(key).then(|| (**value).clone()),
        other => other.is_open().then_some(Type::Dyn),
    }
}

fn operation(sign: &str, parts: &[Type]) -> Option<Type> {
    let both = |names: &[&str]| parts.iter().all(|part| part.may_be(names));
    let result = || Type::common(parts.iter().cloned());
    match (sign, parts) {
        ("!", [_]) => both(&["bool"]).then_some(BOOL),
        ("-", [_]) => both(&["int", "double"]).then(result),
        ("?", [test, a, b]) => {
            (test.may_be(&["bool"]) && a.fits(b)).then(|| Type::common([a.clone(), b.clone()].into_iter()))
        }
        ("==" | "!=", [a, b]) => a.fits(b).then_some(BOOL),
        ("<" | "<=" | ">" | ">=", [a, b]) => (both(NUMBERS)
            || (a.fits(b) && both(&["bool", "string", "bytes", "timestamp", "duration"])))
        .then_some(BOOL),
        ("in", [item, Type::List(own) | Type::Map(own, _)]) => own.fits(item).then_some(BOOL),
        ("in", [_, whole]) => whole.is_open().then_some(BOOL),
        ("+", [a @ Type::List(_), b] | [b, a @ Type::List(_)]) => a.fits(b).then(result),
        ("+" | "-", _) if both(TIMES) => Some(Type::Dyn),
        ("+", [a, b]) => (a.fits(b) && (both(NUMBERS) || both(&["string", "bytes"]))).then(result),
        ("%", [a, b]) => (a.fits(b) && both(&["int", "uint"])).then(result),
        (_, [a, b]) => (a.fits(b) && both(NUMBERS)).then(result),
        _ => Some(Type::Dyn),
    }
}

fn call(name: &str, parts: &[Type]) -> Option<Type> {
    let are_texts = parts.iter().all(|part| part.may_be(&["string"]));
    match (name, parts) {
        ("size", [Type::List(_) | Type::Map(..)]) => Some(INT),
        ("size", [whole]) => whole.may_be(&["string", "bytes"]).then_some(INT),
        ("startsWith" | "endsWith" | "contains" | "matches", [_, _]) => are_texts.then_some(BOOL),
        ("lowerAscii" | "upperAscii" | "trim", [_]) => are_texts.then_some(STRING),
        ("split", [_, _]) => are_texts.then(|| Type::List(STRING.into())),
        ("orValue", [Type::Optional(value), other]) => {
            value.fits(other).then(|| Type::common([(**value).clone(), other.clone()].into_iter()))
        }
        ("hasValue", [Type::Optional(_)]) => Some(BOOL),
        ("value", [Type::Optional(value)]) => Some((**value).clone()),
        ("string", [_]) => Some(STRING),
        ("int", [_]) => Some(INT),
        _ => Some(Type::Dyn),
    }
}

fn no_overload(kind: Kind<'_>, parts: &[Type]) -> String {
    let list = |parts: &[Type]| format!("({})", Vec::from_iter(parts.iter().map(Type::to_string)).join(", "));
    let (name, operands) = match (kind, parts) {
        (Kind::Method(name), [receiver, rest @ ..]) => {
            (name.to_owned(), format!("{receiver}.{}", list(rest)))
        }
        (Kind::Function(name), _) => (name.to_owned(), list(parts)),
        (Kind::Operator("?"), _) => ("_?_:_".to_owned(), list(parts)),
        (Kind::Operator("in"), _) => ("@in".to_owned(), list(parts)),
        (Kind::Operator(sign), [_]) => (format!("{sign}_"), list(parts)),
        (Kind::Operator(sign), _) => (format!("_{sign}_"), list(parts)),
        (Kind::Index { is_optional: true }, _) => ("_[?_]".to_owned(), list(parts)),
        _ => ("_[_]".to_owned(), list(parts)),
    };
    format!("found no matching overload for '{name}' applied to '{operands}'")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::schemas::sample;
    use super::*;

    fn scope() -> Scope {
        let kinds = json!([{"group": "", "version": "v1", "kind": "Sample"}]);
        let properties =
            json!({"max-size": {"type": "integer"}, "next": {"$ref": "#/components/schemas/Sample"}});
        Scope::new(
            sample(
                json!({"Sample": {"type": "object", "properties": properties, "x-kubernetes-group-version-kind": kinds}}),
            ),
            Type::Dyn,
        )
    }

    #[test]
    fn a_fault_is_shown_where_it_is() {
        let source = "// é\n'é' == r'\\' ||\n\tobject.next.next.max__dash__size.x";
        let expected = "ERROR: <input>:3:34: type 'int' does not support field selection\n |  object.next.next.max__dash__size.x\n | ";
        assert_eq!(scope().check(source), Some(format!("{expected}{}^", ".".repeat(33))));
    }

    #[test]
    fn no_text_makes_it_panic_or_run_deep() {
        let long = [
            "(".repeat(50_000),
            "1+".repeat(50_000) + "1",
            "true||".repeat(20_000) + "true",
            "!".repeat(50_000) + "true",
        ];
        assert!(long.iter().all(|source| scope().check(source).is_none()));
        let (mut random, pieces) = (
            fastrand::Rng::with_seed(1),
            [
                "object", ".", "?", "x", "(", ")", "[", "]", "'", "\\", "é", "1", "e", "+", ",", ":", "has",
                "all", " ",
            ],
        );
        let sources = (0..20_000)
            .map(|_| String::from_iter((0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())])));
        assert!(sources.filter_map(|source| scope().check(&source)).count() > 0);
    }
}
