//! Writes a certificate as upstream does. Of a request's extensions only the names get in, so it never is an authority.

use anyhow::{Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use yasna::models::ObjectIdentifier;
use yasna::tags::{TAG_GENERALIZEDTIME, TAG_PRINTABLESTRING, TAG_UTCTIME, TAG_UTF8STRING};
use yasna::{DERWriter, Tag, construct_der};

use crate::authority::Issuer;
use crate::request::Request;

/// For clocks that are behind.
const BACKDATING: SignedDuration = SignedDuration::from_mins(5);
/// A longer life is counted from the backdated start.
const SHORT_LIFE: SignedDuration = SignedDuration::from_hours(8);

/// By bit.
const KEY_USAGES: [&[&str]; 9] = [
    &["digital signature", "signing"],
    &["content commitment"],
    &["key encipherment"],
    &["data encipherment"],
    &["key agreement"],
    &["cert sign"],
    &["crl sign"],
    &["encipher only"],
    &["decipher only"],
];
const PURPOSES: [(&[&str], &[u64]); 12] = [
    (&["any"], &[2, 5, 29, 37, 0]),
    (&["server auth"], &[1, 3, 6, 1, 5, 5, 7, 3, 1]),
    (&["client auth"], &[1, 3, 6, 1, 5, 5, 7, 3, 2]),
    (&["code signing"], &[1, 3, 6, 1, 5, 5, 7, 3, 3]),
    (&["email protection", "s/mime"], &[1, 3, 6, 1, 5, 5, 7, 3, 4]),
    (&["ipsec end system"], &[1, 3, 6, 1, 5, 5, 7, 3, 5]),
    (&["ipsec tunnel"], &[1, 3, 6, 1, 5, 5, 7, 3, 6]),
    (&["ipsec user"], &[1, 3, 6, 1, 5, 5, 7, 3, 7]),
    (&["timestamping"], &[1, 3, 6, 1, 5, 5, 7, 3, 8]),
    (&["ocsp signing"], &[1, 3, 6, 1, 5, 5, 7, 3, 9]),
    (&["microsoft sgc"], &[1, 3, 6, 1, 4, 1, 311, 10, 3, 3]),
    (&["netscape sgc"], &[2, 16, 840, 1, 113_730, 4, 1]),
];

/// The last part of an extension's identifier, after 2.5.29; whether it is critical; and its value.
type Extension = (u64, bool, Vec<u8>);

fn validity(life: SignedDuration, now: Timestamp, issuer_expiry: Timestamp) -> Result<[Timestamp; 2]> {
    ensure!(now < issuer_expiry, "the certificate authority expired at {issuer_expiry}");
    let start = now - BACKDATING;
    let end = if life < SHORT_LIFE { now } else { start }.checked_add(life).unwrap_or(Timestamp::MAX);
    Ok([start, end.min(issuer_expiry)])
}

/// Returns it in PEM.
pub fn issue(request: &Request, usages: &[String], life: SignedDuration, issuer: &Issuer) -> Result<String> {
    let (times, mut serial) = (validity(life, Timestamp::now(), issuer.expiry)?, [0; 16]);
    aws_lc_rs::rand::fill(&mut serial).map_err(|_| anyhow!("no random numbers"))?;
    let algorithm = construct_der(|writer| {
        writer.write_sequence(|fields| {
            identifier(fields.next(), issuer.algorithm);
            if issuer.key.scheme() == rustls::SignatureScheme::RSA_PKCS1_SHA256 {
                fields.next().write_null();
            }
        });
    });
    let content = construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_tagged(Tag::context(0), |version| version.write_u8(2));
            fields.next().write_bigint_bytes(&serial, true);
            fields.next().write_der(&algorithm);
            fields.next().write_der(&issuer.subject);
            fields.next().write_sequence(|ends| times.into_iter().for_each(|end| time(ends.next(), end)));
            subject(fields.next(), request);
            fields.next().write_der(&request.public_key);
            fields.next().write_tagged(Tag::context(3), |all| {
                all.write_sequence(|all| {
                    extensions(request, usages, issuer).for_each(|own| extension(all.next(), &own))
                });
            });
        });
    });
    let signature = issuer.key.sign(&content)?;
    let whole = construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_der(&content);
            fields.next().write_der(&algorithm);
            fields.next().write_bitvec_bytes(&signature, signature.len() * 8);
        });
    });
    Ok(pem::encode_config(
        &pem::Pem::new("CERTIFICATE", whole),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    ))
}

fn identifier(writer: DERWriter<'_>, parts: &[u64]) {
    writer.write_oid(&ObjectIdentifier::from_slice(parts));
}

fn time(writer: DERWriter<'_>, time: Timestamp) {
    let text = time.strftime("%Y%m%d%H%M%SZ").to_string();
    let (tag, text) =
        if text.as_str() < "2050" { (TAG_UTCTIME, &text[2..]) } else { (TAG_GENERALIZEDTIME, &*text) };
    writer.write_tagged_implicit(tag, |writer| writer.write_bytes(text.as_bytes()));
}

/// All values of an attribute, such as a user's groups, are one part of the name.
fn subject(writer: DERWriter<'_>, request: &Request) {
    let is_printable =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" '()+,-./:=?".contains(&byte));
    let attribute = |writer: DERWriter<'_>, id: u64, value: &str| {
        writer.write_sequence(|fields| {
            identifier(fields.next(), &[2, 5, 4, id]);
            let tag = if is_printable(value) { TAG_PRINTABLESTRING } else { TAG_UTF8STRING };
            fields.next().write_tagged_implicit(tag, |writer| writer.write_bytes(value.as_bytes()));
        });
    };
    writer.write_sequence(|parts| {
        for (id, values) in &request.subject {
            parts
                .next()
                .write_set_of(|set| values.iter().for_each(|value| attribute(set.next(), *id, value)));
        }
    });
}

fn extensions(request: &Request, usages: &[String], issuer: &Issuer) -> impl Iterator<Item = Extension> {
    let is_asked = |names: &[&str]| usages.iter().any(|usage| names.contains(&usage.as_str()));
    let bits: u16 =
        (0..).zip(KEY_USAGES).map(|(bit, names)| if is_asked(names) { 0x8000 >> bit } else { 0 }).sum();
    let length = (16 - bits.trailing_zeros()) as usize;
    let key_usage =
        construct_der(|writer| writer.write_bitvec_bytes(&bits.to_be_bytes()[..length.div_ceil(8)], length));
    let purposes = Vec::from_iter(PURPOSES.into_iter().filter(|(names, _)| is_asked(names)));
    let purpose_list = construct_der(|writer| {
        writer.write_sequence(|list| purposes.iter().for_each(|(_, parts)| identifier(list.next(), parts)))
    });
    let tagged = |values: &[(u64, &[u8])]| {
        construct_der(|writer| {
            writer.write_sequence(|list| {
                values.iter().for_each(|(tag, bytes)| {
                    list.next().write_tagged_implicit(Tag::context(*tag), |value| value.write_bytes(bytes))
                });
            });
        })
    };
    let names = Vec::from_iter(request.names.iter().map(|(kind, name)| (*kind as u64, name.as_slice())));
    [
        (bits != 0).then_some((15, true, key_usage)),
        (!purposes.is_empty()).then_some((37, false, purpose_list)),
        Some((19, true, tagged(&[]))),
        issuer.key_id.as_ref().map(|id| (35, false, tagged(&[(0, id)]))),
        (!names.is_empty()).then(|| (17, request.subject.is_empty(), tagged(&names))),
    ]
    .into_iter()
    .flatten()
}

fn extension(writer: DERWriter<'_>, (id, is_critical, value): &Extension) {
    writer.write_sequence(|fields| {
        identifier(fields.next(), &[2, 5, 29, *id]);
        if *is_critical {
            fields.next().write_bool(true);
        }
        fields.next().write_bytes(value);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_starts_early_and_ends_with_its_authority_at_the_latest() {
        let at = |minutes: i64| Timestamp::from_second(minutes * 60).unwrap();
        for (life, expiry, expected) in
            [(10, 9999, Some(110)), (480, 9999, Some(575)), (480, 200, Some(200)), (10, 100, None)]
        {
            assert_eq!(
                validity(SignedDuration::from_mins(life), at(100), at(expiry)).ok(),
                expected.map(|end| [at(95), at(end)])
            );
        }
    }
}
