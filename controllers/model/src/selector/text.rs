//! Selectors as text, such as `app=web,tier in (a,b),!canary`.

use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;

use super::{Operator, Requirement, Selector};

const LONGEST_NAME: usize = 63;
const LONGEST_PREFIX: usize = 253;

/// What is wrong with a selector.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSelector(String);

impl Selector {
    /// Checks a selector that the server may have stored unchecked. Only a valid one is safe to print into a query.
    pub fn validate(&self) -> Result<(), InvalidSelector> {
        if *self == Self::nothing() {
            return Ok(());
        }
        self.requirements().try_for_each(|requirement| requirement.validate())
    }

    /// As Go prints the API type. Upstream's Events and conditions hold this.
    pub fn in_go_notation(&self) -> String {
        let labels: String = self.required_labels().map(|(key, value)| format!("{key}: {value},")).collect();
        let expression = |Requirement { key, operator, values }: &Requirement| {
            format!(
                "LabelSelectorRequirement{{Key:{key},Operator:{operator:?},Values:[{}],}},",
                values.join(" ")
            )
        };
        let expressions: String = self.match_expressions.iter().map(expression).collect();
        format!(
            "&LabelSelector{{MatchLabels:map[string]string{{{labels}}},MatchExpressions:[]LabelSelectorRequirement{{{expressions}}},}}"
        )
    }

    fn requirements(&self) -> impl Iterator<Item = Requirement> {
        let equals = |(key, value): (&str, &str)| Requirement {
            key: key.to_owned(),
            operator: Operator::In,
            values: vec![value.into()],
        };
        self.required_labels().map(equals).chain(self.match_expressions.iter().cloned())
    }
}

impl Requirement {
    fn validate(&self) -> Result<(), InvalidSelector> {
        let Self { key, operator, values } = self;
        let has_fitting_values = match operator {
            Operator::In | Operator::NotIn => !values.is_empty(),
            Operator::Exists | Operator::DoesNotExist => values.is_empty(),
            Operator::Gt | Operator::Lt => matches!(&values[..], [bound] if bound.parse::<i64>().is_ok()),
        };
        let problem = if !is_key(key) {
            format!("key: Invalid value: {key:?}: not a valid label key")
        } else if let Some(value) = values.iter().find(|value| !value.is_empty() && !is_name(value)) {
            format!("values[{key}]: Invalid value: {value:?}: not a valid label value")
        } else if !has_fitting_values {
            format!("values: Invalid value: {values:?}: these do not fit the operator {operator:?}")
        } else {
            return Ok(());
        };
        Err(InvalidSelector(problem))
    }

    fn parse(term: &str) -> Option<Self> {
        let term = term.trim();
        if let Some(key) = term.strip_prefix('!') {
            return Some(Self { operator: Operator::DoesNotExist, ..Self::exists(key.trim().to_owned()) });
        }
        let (key, rest) = term
            .split_at(term.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(term.len()));
        let rest = rest.trim_start();
        let single = |sign: &str| Some(vec![CompactString::from(rest.strip_prefix(sign)?.trim())]);
        let set = |word: &str| {
            let list = rest.strip_prefix(word)?.trim_start().strip_prefix('(')?.strip_suffix(')')?;
            Some(list.split(',').map(|value| value.trim().into()).collect())
        };
        let readings = [
            (Operator::Exists, rest.is_empty().then(Vec::new)),
            (Operator::In, single("==").or_else(|| single("=")).or_else(|| set("in"))),
            (Operator::NotIn, single("!=").or_else(|| set("notin"))),
            (Operator::Gt, single(">")),
            (Operator::Lt, single("<")),
        ];
        readings
            .into_iter()
            .find_map(|(operator, values)| Some(Self { key: key.to_owned(), operator, values: values? }))
    }
}

fn is_name(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= LONGEST_NAME
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|c| is_alphanumeric(c) || "-_.".contains(c))
}

fn is_key(text: &str) -> bool {
    let is_domain = |prefix: &str| {
        prefix.len() <= LONGEST_PREFIX
            && prefix.split('.').all(|part| {
                !part.is_empty()
                    && part.trim_matches('-') == part
                    && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            })
    };
    text.split_once('/').map_or_else(|| is_name(text), |(prefix, name)| is_domain(prefix) && is_name(name))
}

impl FromStr for Selector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        let mut is_in_set = false;
        let ends_term = |c: char| {
            is_in_set = c == '(' || (is_in_set && c != ')');
            c == ',' && !is_in_set
        };
        let parse = |term: &str| {
            let parsed = Requirement::parse(term)
                .ok_or_else(|| InvalidSelector(format!("unable to parse requirement: {term:?}")))?;
            parsed.validate().map(|()| parsed)
        };
        let terms = text.split(ends_term).filter(|_| !text.trim().is_empty());
        Ok(Self { match_expressions: terms.map(parse).collect::<Result<_, _>>()?, ..Self::default() })
    }
}

/// Sorted by key.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let expression = |Requirement { key, operator, values }: &Requirement| {
            let mut values = values.clone();
            values.sort_unstable();
            let values = values.join(",");
            match operator {
                // Some metrics adapters understand only this form.
                Operator::In if !values.contains(',') => format!("{key}={values}"),
                Operator::In => format!("{key} in ({values})"),
                Operator::NotIn => format!("{key} notin ({values})"),
                Operator::Exists => key.clone(),
                Operator::DoesNotExist => format!("!{key}"),
                Operator::Gt => format!("{key}>{values}"),
                Operator::Lt => format!("{key}<{values}"),
            }
        };
        let mut terms: Vec<_> =
            self.required_labels().map(|(key, value)| (key, format!("{key}={value}"))).collect();
        terms.extend(
            self.match_expressions.iter().map(|requirement| (&*requirement.key, expression(requirement))),
        );
        terms.sort_by_key(|&(key, _)| key);
        f.write_str(&Vec::from_iter(terms.into_iter().map(|(_, term)| term)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn text_is_parsed_or_refused() {
        for (text, expected) in [
            ("", Some("")),
            ("b=1, a == x", Some("a=x,b=1")),
            ("a!=,!b,example.com/c", Some("a notin (),!b,example.com/c")),
            ("a in (y, x),b notin(z),c>5,d<7", Some("a in (x,y),b notin (z),c>5,d<7")),
            ("in in (in)", Some("in=in")),
            ("a=1,", None),
            ("a b", None),
            ("a in (x", None),
            ("a=é", None),
            ("a=b=c", None),
            ("a>x", None),
            ("Example.com/a", None),
            ("map[app:web]", None),
        ] {
            assert_eq!(
                text.parse::<Selector>().ok().map(|parsed| parsed.to_string()).as_deref(),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn a_stored_selector_prints_only_what_it_means() {
        let selector = |labels| {
            let expressions = json!([{"key": "b", "operator": "In", "values": ["y", "x"]}]);
            Selector::deserialize(json!({"matchLabels": labels, "matchExpressions": expressions})).unwrap()
        };
        let valid = selector(json!({"c": "", "a": "1"}));
        assert_eq!((valid.validate(), valid.to_string().as_str()), (Ok(()), "a=1,b in (x,y),c="));
        assert!(selector(json!({"a": "1,other=2"})).validate().is_err());
    }
}
