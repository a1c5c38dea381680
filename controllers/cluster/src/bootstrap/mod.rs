//! Bootstrap tokens, with which `kubeadm join` finds and trusts a cluster.

pub mod cleaner;
pub mod signer;

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use kcm_informer::{Factory, FormConflict, Informer, Scope, Typed};
use kcm_model::Secret;

fn tokens(factory: &Factory) -> Result<Informer<Secret>, FormConflict> {
    let scope = Scope {
        namespace: "kube-system",
        field: Some(("type", "bootstrap.kubernetes.io/token")),
        ..Scope::default()
    };
    factory.scoped(Secret::RESOURCE, scope)
}

/// When a token with this `expiration` ends. One that is not RFC 3339 has ended already.
fn expiry(expiration: &[u8]) -> Option<Timestamp> {
    // jiff also takes shorter forms, which the API server's authenticator does not.
    let is_full = expiration.get(10) == Some(&b'T') && expiration.get(16) == Some(&b':');
    let parsed = str::from_utf8(expiration).ok().filter(|_| is_full).and_then(instant);
    (!expiration.is_empty()).then(|| parsed.unwrap_or(Timestamp::MIN))
}

/// Saturates, since `9999-12-31T23:59:59Z`, a common way to say "never", is past jiff's last instant.
fn instant(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    let (offset, time) = (pieces.to_numeric_offset()?, pieces.date().to_datetime(pieces.time()?));
    Some(offset.to_timestamp(time).unwrap_or(Timestamp::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_expiration_has_passed_and_an_absent_one_never_does() {
        let second = |text: &str| expiry(text.as_bytes()).map(Timestamp::as_second);
        assert_eq!(
            ["", "1970-01-01T00:00:07Z", "1970-01-01T01:00:07.5+01:00"].map(second),
            [None, Some(7), Some(7)]
        );
        assert_eq!(expiry(b"9999-12-31T23:59:59Z"), Some(Timestamp::MAX));
        for text in ["soon", "2999-01-01", "2999-01-01 00:00:00Z", "2999-01-01T00:00Z", "2999-01-01T00:00:00"]
        {
            assert_eq!(expiry(text.as_bytes()), Some(Timestamp::MIN), "{text}");
        }
    }
}
