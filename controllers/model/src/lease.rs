//! The compact view of a Lease.

use std::time::Duration;

use bytes::Bytes;
use k8s_openapi::api::coordination::v1;
use kcm_client::{Accept, DecodeError, Encoded, Resource};
use kcm_informer::wire::{ObjectMeta, Time};
use kcm_informer::{Cached, Meta, Typed};
use prost::Message;

/// A cached Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// `metadata`
    pub meta: Meta,
    /// `spec.renewTime`, with the nanoseconds of that second.
    pub renewed: Option<(jiff::Timestamp, i32)>,
}

#[derive(Message)]
struct Wire {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
}

#[derive(Message)]
struct Spec {
    #[prost(bytes = "bytes", tag = "4")]
    renew_time: Bytes,
}

#[derive(Message)]
struct Fraction {
    #[prost(int32, tag = "2")]
    nanos: i32,
}

impl Cached for Lease {
    const ACCEPT: Accept = Accept::Protobuf;
    /// Every node renews its Lease all the time, and they are looked at only every few seconds.
    const GATHERING: Duration = Duration::from_millis(250);

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        let Wire { metadata, spec: Spec { renew_time } } = object.protobuf()?;
        let (second, fraction) = (Time::decode(&*renew_time)?, Fraction::decode(&*renew_time)?);
        Ok(Self { meta: metadata.into(), renewed: second.timestamp().map(|second| (second, fraction.nanos)) })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Typed for Lease {
    const RESOURCE: Resource = Resource::of::<v1::Lease>();
}
