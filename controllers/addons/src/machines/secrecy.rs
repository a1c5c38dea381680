//! Keeping provider specs, which may hold credentials, out of messages.

use std::cmp::Reverse;

use serde_json::Value;

/// Shorter texts are no secrets, and turn up in ordinary words.
const SHORTEST_SECRET: usize = 4;

/// A webhook's refusal may quote what was sent. This hides each text of the owner's provider spec, plain or escaped.
pub(super) fn without_provider_spec(message: String, owner: &Value) -> String {
    let (mut unread, mut secrets) =
        (vec![&owner["spec"]["template"]["spec"]["providerSpec"]["value"]], Vec::new());
    while let Some(value) = unread.pop() {
        match value {
            Value::Object(fields) => unread.extend(fields.values()),
            Value::Array(items) => unread.extend(items),
            Value::String(text) if text.len() >= SHORTEST_SECRET => {
                secrets.extend([text.clone(), value.to_string().trim_matches('"').to_owned()]);
            }
            _ => {}
        }
    }
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    secrets.iter().fold(message, |message, secret| message.replace(secret, "(hidden)"))
}
