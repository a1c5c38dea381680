//! What ties a pod to volumes, devices and a host name. Most pods have none of it.

use bytes::Bytes;
use compact_str::{CompactString, format_compact};
use kcm_informer::wire::text;
use prost::Message;

use super::wire::{Spec, Status};
use crate::disk::{Disk, Sources};

pub(super) static NONE: Ties = Ties {
    hostname: CompactString::const_new(""),
    subdomain: CompactString::const_new(""),
    volumes: Vec::new(),
    devices: Vec::new(),
};

/// See [`Pod::ties`](super::Pod::ties).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ties {
    /// `spec.hostname`, if the pod also has a subdomain.
    pub hostname: CompactString,
    /// `spec.subdomain`, if the pod also has a host name.
    pub subdomain: CompactString,
    /// The volumes that take more than a kubelet.
    pub volumes: Vec<PodVolume>,
    /// `spec.resourceClaims`
    pub devices: Vec<DeviceClaim>,
}

/// One volume of a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodVolume {
    /// The claim of this name.
    Claim(CompactString),
    /// The claim of this name, which is made for the pod and is of use only if the pod owns it.
    Ephemeral(CompactString),
    /// A disk that the pod names itself, under this name.
    Inline(CompactString, Box<Disk>),
}

/// One entry of `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceClaim {
    /// What the pod calls it.
    pub name: CompactString,
    /// The template from which the claim is made; empty if the spec names the claim.
    pub template: CompactString,
    /// The ResourceClaim, once the spec or the status has it. Empty means that none is needed.
    pub claim: Option<CompactString>,
}

#[derive(Message)]
pub(super) struct Volume {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, required, tag = "2")]
    source: Sources,
}

/// Of a spec, which has the fields 3 and 4, or of a status, which has field 2.
#[derive(Message)]
pub(super) struct WireDeviceClaim {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    made: Bytes,
    #[prost(bytes = "bytes", optional, tag = "3")]
    named: Option<Bytes>,
    #[prost(bytes = "bytes", tag = "4")]
    template: Bytes,
}

impl PodVolume {
    /// The name of its claim.
    pub fn claim(&self) -> Option<&str> {
        if let Self::Claim(name) | Self::Ephemeral(name) = self { Some(name) } else { None }
    }
}

impl Ties {
    pub(super) fn of(pod: &str, spec: &Spec, status: &Status) -> Option<Box<Self>> {
        let volume = |Volume { name, source }: &Volume| match (&source.claim, &source.ephemeral) {
            (Some(claim), _) => Some(PodVolume::Claim(text(&claim.name))),
            (_, Some(_)) => Some(PodVolume::Ephemeral(format_compact!("{pod}-{}", text(name)))),
            _ => Some(PodVolume::Inline(text(name), source.disk()?.into())),
        };
        let device = |entry: &WireDeviceClaim| {
            let made =
                status.resource_claims.iter().find(|made| made.name == entry.name).map(|made| &made.made);
            let claim = entry.named.as_ref().or(made).map(|claim| text(claim));
            DeviceClaim { name: text(&entry.name), template: text(&entry.template), claim }
        };
        let has_host = !spec.hostname.is_empty() && !spec.subdomain.is_empty();
        let [hostname, subdomain] =
            [&spec.hostname, &spec.subdomain].map(|name| text(if has_host { name } else { &[] }));
        let (volumes, devices) =
            (spec.volumes.iter().filter_map(volume), spec.resource_claims.iter().map(device));
        let mut ties = Self { hostname, subdomain, volumes: volumes.collect(), devices: devices.collect() };
        ties.volumes.shrink_to_fit();
        (ties != NONE).then(|| ties.into())
    }
}
