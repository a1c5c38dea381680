//! What is taken from a PKCS #10 request. The rules are checked on this and the certificate is made from this, so the two
//! cannot disagree. What the API server and an approver could read in another way than we do is refused.

use yasna::models::TaggedDerValue;
use yasna::tags::{
    TAG_BMPSTRING, TAG_IA5STRING, TAG_NUMERICSTRING, TAG_PRINTABLESTRING, TAG_SET, TAG_TELETEXSTRING,
    TAG_UTF8STRING,
};
use yasna::{ASN1Error, ASN1ErrorKind, ASN1Result, BERReader, PCBit, Tag, parse_der};

const EXTENSION_REQUEST: [u64; 7] = [1, 2, 840, 113_549, 1, 9, 14];
const ALTERNATIVE_NAMES: [u64; 4] = [2, 5, 29, 17];

/// Far more than a request with thousands of names takes.
const MAX_BYTES: usize = 256 << 10;

/// The last part of each object identifier, after 2.5.4.
pub const COMMON_NAME: u64 = 3;
pub const ORGANIZATION: u64 = 10;
const SERIAL_NUMBER: u64 = 5;
/// The attributes that a subject keeps, in Go's order: country, province, locality, street, postal code, organization, unit.
const KEPT: [u64; 9] = [6, 8, 7, 9, 17, ORGANIZATION, 11, COMMON_NAME, SERIAL_NUMBER];

/// The kinds of alternative name, as their tags, in Go's order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NameKind {
    Dns = 2,
    Email = 1,
    Ip = 7,
    Uri = 6,
}

#[derive(Debug, Default)]
pub struct Request {
    /// Each attribute that has values.
    pub subject: Vec<(u64, Vec<String>)>,
    pub names: Vec<(NameKind, Vec<u8>)>,
    /// `SubjectPublicKeyInfo`
    pub public_key: Vec<u8>,
}

impl Request {
    /// The API server has checked the signature, and lets nobody change a request.
    pub fn parse(text: &[u8]) -> Result<Self, &'static str> {
        if text.len() > MAX_BYTES {
            return Err("the request is larger than 256 KiB");
        }
        let text = String::from_utf8_lossy(text);
        let is_plain = text.matches("-----BEGIN ").count() == 1
            && text.lines().any(|line| line.starts_with("-----BEGIN CERTIFICATE REQUEST-----"));
        let block =
            pem::parse(&*text).ok().filter(|_| is_plain).ok_or("the request is not one block of PEM")?;
        let whole = |reader: BERReader<'_, '_>| {
            reader.read_sequence(|parts| {
                let request = read_content(parts.next())?;
                parts.next().read_der().and(parts.next().read_der()).and(Ok(request))
            })
        };
        parse_der(block.contents(), whole).map_err(|_| "the request is not strict PKCS #10")
    }

    pub fn values(&self, id: u64) -> &[String] {
        self.subject.iter().find(|(own, _)| *own == id).map_or(&[], |(_, values)| values)
    }

    pub fn common_name(&self) -> &str {
        self.values(COMMON_NAME).first().map_or("", String::as_str)
    }

    pub fn has(&self, kind: NameKind) -> bool {
        self.names.iter().any(|(own, _)| *own == kind)
    }
}

fn read_content(reader: BERReader<'_, '_>) -> ASN1Result<Request> {
    reader.read_sequence(|fields| {
        fields.next().read_u8()?;
        let (subject, public_key, mut names) =
            (read_subject(fields.next())?, fields.next().read_der()?, Vec::new());
        each(fields.next(), Tag::context(0), |attribute| {
            attribute.read_sequence(|parts| {
                match parts.next().read_oid()?.components() == &EXTENSION_REQUEST {
                    true => parts.next().read_tagged_implicit(TAG_SET, |values| {
                        values.read_sequence(|only| {
                            only.next().read_sequence_of(|own| read_extension(own, &mut names))
                        })
                    }),
                    false => parts.next().read_der().map(drop),
                }
            })
        })?;
        let of_kind = |kind: NameKind| {
            let is_wanted = move |name: &&TaggedDerValue| name.tag() == Tag::context(kind as u64);
            names.iter().filter(is_wanted).map(move |name| Some((kind, primitive(name)?.to_vec())))
        };
        let kinds = [NameKind::Dns, NameKind::Email, NameKind::Ip, NameKind::Uri];
        let names = kinds.into_iter().flat_map(of_kind).collect::<Option<_>>().ok_or_else(invalid)?;
        Ok(Request { subject, names, public_key })
    })
}

fn read_subject(reader: BERReader<'_, '_>) -> ASN1Result<Vec<(u64, Vec<String>)>> {
    let mut subject = KEPT.map(|id| (id, Vec::new()));
    reader.read_sequence_of(|part| {
        each(part, TAG_SET, |attribute| {
            let (id, value) =
                attribute.read_sequence(|own| Ok((own.next().read_oid()?, own.next().read_tagged_der()?)))?;
            if let Some((id, values)) =
                subject.iter_mut().find(|(own, _)| id.components() == &[2, 5, 4, *own])
            {
                let is_single = matches!(*id, COMMON_NAME | SERIAL_NUMBER);
                values.truncate(if is_single { 0 } else { usize::MAX });
                values.extend(
                    Some(text_of(&value).ok_or_else(invalid)?).filter(|text| !(is_single && text.is_empty())),
                );
            }
            Ok(())
        })
    })?;
    Ok(subject.into_iter().filter(|(_, values)| !values.is_empty()).collect())
}

fn read_extension(reader: BERReader<'_, '_>, names: &mut Vec<TaggedDerValue>) -> ASN1Result<()> {
    reader.read_sequence(|fields| {
        let (id, _is_critical) = (fields.next().read_oid()?, fields.read_optional(|flag| flag.read_bool())?);
        let value = fields.next().read_bytes()?;
        if id.components() == &ALTERNATIVE_NAMES {
            names.extend(parse_der(&value, |list| list.collect_sequence_of(|name| name.read_tagged_der()))?);
        }
        Ok(())
    })
}

/// The members of a set, which Go takes in any order.
fn each(
    reader: BERReader<'_, '_>,
    tag: Tag,
    read: impl for<'c> FnMut(BERReader<'_, 'c>) -> ASN1Result<()>,
) -> ASN1Result<()> {
    reader.read_tagged_implicit(tag, |set| set.read_sequence_of(read))
}

fn primitive(value: &TaggedDerValue) -> Option<&[u8]> {
    (value.pcbit() == PCBit::Primitive).then(|| value.value())
}

/// Only the kinds of string that Go reads. It skips others, so nobody who approves would see them.
fn text_of(value: &TaggedDerValue) -> Option<String> {
    let bytes = primitive(value)?;
    match value.tag() {
        TAG_UTF8STRING | TAG_PRINTABLESTRING | TAG_IA5STRING | TAG_NUMERICSTRING => {
            String::from_utf8(bytes.into()).ok()
        }
        TAG_TELETEXSTRING => Some(bytes.iter().copied().map(char::from).collect()),
        TAG_BMPSTRING => {
            let units = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes));
            String::from_utf16(units.strip_suffix(&[0]).unwrap_or(&units)).ok()
        }
        _ => None,
    }
}

fn invalid() -> ASN1Error {
    ASN1Error::new(ASN1ErrorKind::Invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
        let content = parts.concat();
        [&[tag, u8::try_from(content.len()).unwrap()][..], &content].concat()
    }

    /// With one group and one alternative name, which have these tags, as has the set around the extensions.
    fn request([group, name, set]: [u8; 3]) -> String {
        let attribute = der(0x30, &[&[6, 3, 85, 4, 10], &der(group, &[b"\0a"])]);
        let names = der(4, &[&der(0x30, &[&der(name, &[b"\x04\0"])])]);
        let extensions = der(set, &[&der(0x30, &[&der(0x30, &[&[6, 3, 85, 29, 17], &names])])]);
        let attributes =
            der(0xa0, &[&der(0x30, &[&[6, 9, 42, 134, 72, 134, 247, 13, 1, 9, 14], &extensions])]);
        let content =
            der(0x30, &[&[2, 1, 0], &der(0x30, &[&der(0x31, &[&attribute])]), &[0x30, 0], &attributes]);
        pem::encode(&pem::Pem::new("CERTIFICATE REQUEST", der(0x30, &[&content, &[0x30, 0, 3, 1, 0]])))
    }

    #[test]
    fn what_the_server_would_read_in_another_way_is_refused() {
        let plain = request([0x0c, 0x82, 0x31]);
        for (text, expected) in [
            (plain.clone(), Some("\0a")),
            (format!("Some words\n{plain}"), Some("\0a")),
            (request([0x14, 0x82, 0x31]), Some("\0a")),
            (request([0x1e, 0x82, 0x31]), Some("a")),
            (request([0x8c, 0x82, 0x31]), None),
            (request([0x1a, 0x82, 0x31]), None),
            (request([0x0c, 0xa2, 0x31]), None),
            (request([0x0c, 0x82, 0xb1]), None),
            (format!(" {plain}{plain}"), None),
            (format!(" {plain}"), None),
        ] {
            let request = Request::parse(text.as_bytes()).ok().filter(|request| request.has(NameKind::Dns));
            assert_eq!(request.as_ref().map(|own| own.values(ORGANIZATION)[0].as_str()), expected, "{text}");
        }
    }
}
