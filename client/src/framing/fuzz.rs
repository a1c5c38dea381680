//! Feeds the framers generated, split, truncated and mutated bodies. `make fuzz` runs many more cases.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::Error;

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    prost::encoding::bytes::encode(number, &content.to_vec(), &mut out);
    out
}

fn envelope(content: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), field(1, b"type"), field(2, content)].concat()
}

fn list_body(format: Format, items: &[Value], pretty: bool) -> Vec<u8> {
    let list = json!({"items": items, "metadata": {"resourceVersion": "7", "items": [{}]}, "other": [{}]});
    match format {
        Format::Json if pretty => serde_json::to_vec_pretty(&list).unwrap(),
        Format::Json => serde_json::to_vec(&list).unwrap(),
        Format::Protobuf => {
            let items = items.iter().flat_map(|item| field(2, item.to_string().as_bytes()));
            envelope(&field(1, &field(2, b"7")).into_iter().chain(items).collect::<Vec<_>>())
        }
    }
}

fn watch_body(format: Format, items: &[Value]) -> Vec<u8> {
    let frame = |item: &Value| match format {
        Format::Json => format!("{}\r\n\n", json!({"type": "ADDED", "object": item})).into_bytes(),
        Format::Protobuf => {
            let event =
                [field(1, b"ADDED"), field(2, &field(1, &envelope(item.to_string().as_bytes())))].concat();
            [(event.len() as u32).to_be_bytes().to_vec(), event].concat()
        }
    };
    items.iter().flat_map(frame).collect()
}

fn read_list(format: Format, body: &[u8], chunk: usize) -> Result<(Vec<Encoded>, ListMeta), DecodeError> {
    let (mut framer, mut buffer, mut items) = (ListFramer::new(format), BytesMut::new(), Vec::new());
    for piece in body.chunks(chunk) {
        buffer.extend_from_slice(piece);
        while let Some(item) = framer.next(&mut buffer)? {
            items.push(item);
        }
    }
    Ok((items, framer.finish(&buffer)?))
}

fn read_watch(format: Format, body: &[u8], chunk: usize) -> (Vec<Encoded>, Option<Error>) {
    let (mut framer, mut buffer, mut items) = (WatchFramer::new(format), BytesMut::new(), Vec::new());
    for piece in body.chunks(chunk) {
        buffer.extend_from_slice(piece);
        while let Some(event) = framer.next(&mut buffer).transpose() {
            match event {
                Ok(event) => items.push(event.object),
                Err(error) => return (items, Some(error)),
            }
        }
    }
    (items, None)
}

fn values(items: &[Encoded]) -> Vec<Value> {
    items.iter().map(|item| serde_json::from_slice(&item.bytes).unwrap()).collect()
}

fn objects() -> impl Strategy<Value = Vec<Value>> {
    let text = || prop_oneof![Just("items".to_owned()), r#"[\[\]{}"\\,:0 \né]{0,8}"#];
    let value = prop_oneof![text().prop_map(Value::from), any::<i32>().prop_map(Value::from)];
    let value = value.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..3).prop_map(Value::from_iter),
        ]
    });
    prop::collection::vec(prop::collection::vec((text(), value), 0..3).prop_map(Value::from_iter), 0..5)
}

fn formats() -> impl Strategy<Value = Format> {
    prop_oneof![Just(Format::Json), Just(Format::Protobuf)]
}

fn mutate(mut body: Vec<u8>, edits: &[(Index, u8, u8)]) -> Vec<u8> {
    for &(at, action, byte) in edits {
        let at = at.index(body.len() + 1);
        match action % 4 {
            0 if at < body.len() => body[at] = byte,
            1 if at < body.len() => drop(body.remove(at)),
            2 => body.insert(at, b"{}[]\",\\\n\xff\x80\x12"[usize::from(byte) % 11]),
            _ => body.insert(at, byte),
        }
    }
    body
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_split_gives_the_same_objects(format in formats(), items in objects(), pretty: bool, chunk in 1..99usize) {
        let (listed, meta) = read_list(format, &list_body(format, &items, pretty), chunk).unwrap();
        prop_assert_eq!(&values(&listed), &items);
        prop_assert_eq!(meta.resource_version, "7");
        let (watched, error) = read_watch(format, &watch_body(format, &items), chunk);
        prop_assert_eq!(values(&watched), items);
        prop_assert!(error.is_none());
    }

    #[test]
    fn a_cut_body_yields_no_list_and_no_partial_event(format in formats(), items in objects(), cut: Index) {
        let list = list_body(format, &items, false);
        prop_assert!(read_list(format, &list[..cut.index(list.len())], 7).is_err());
        let watch = watch_body(format, &items);
        let (watched, _) = read_watch(format, &watch[..cut.index(watch.len() + 1)], 7);
        prop_assert!(items.starts_with(&values(&watched)));
    }

    #[test]
    fn damage_never_panics_or_depends_on_the_split(
        format in formats(),
        items in objects(),
        edits in prop::collection::vec(any::<(Index, u8, u8)>(), 1..6),
    ) {
        let list = mutate(list_body(format, &items, false), &edits);
        prop_assert_eq!(read_list(format, &list, 1).ok(), read_list(format, &list, usize::MAX).ok());
        let watch = mutate(watch_body(format, &items), &edits);
        prop_assert_eq!(read_watch(format, &watch, 1).0, read_watch(format, &watch, usize::MAX).0);
    }
}

#[test]
fn only_a_list_passes_for_a_list() {
    for (body, is_list) in [
        (r#"{"metadata":{},"items":null}"#, true),
        (r#"{"kind":"Status","metadata":{}}"#, false),
        (r#"{"metadata":{},"items":[{}{}]}"#, false),
        (r#"{"metadata":{},"items":["text"]}"#, false),
        ("<html></html>", false),
    ] {
        assert_eq!(read_list(Format::Json, body.as_bytes(), 3).is_ok(), is_list, "{body}");
    }
}

#[test]
fn an_oversized_object_is_refused_before_it_ends() {
    let endless = [br#"{"items":[{"a":""#.to_vec(), vec![b'x'; MAX_OBJECT_BYTES]].concat();
    let huge_item = b"k8s\0\x12\xff\xff\xff\x7f\x12\xff\xff\xff\x3f";
    for error in [
        read_list(Format::Json, &endless, 1 << 20).unwrap_err().to_string(),
        read_list(Format::Protobuf, huge_item, 1).unwrap_err().to_string(),
        read_watch(Format::Json, &endless, 1 << 20).1.unwrap().to_string(),
        read_watch(Format::Protobuf, &[0x7f, 0, 0, 0], 1).1.unwrap().to_string(),
    ] {
        assert!(error.contains("larger than 32 MiB"), "{error}");
    }
}
