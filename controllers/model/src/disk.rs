//! The storage behind a volume that is attached to a node, as a pod or a PersistentVolume names it.

use bytes::Bytes;
use compact_str::{CompactString, format_compact};
use prost::Message;
use serde::Deserialize;

/// One disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    /// What provides it.
    pub plugin: Plugin,
    /// What that calls it.
    pub id: CompactString,
    /// `fsType`
    pub fs_type: CompactString,
    /// `readOnly`
    pub is_read_only: bool,
    /// The partition of an AWS or GCE disk, the caching mode of an Azure one, or the storage policy of a vSphere one.
    pub option: CompactString,
}

/// The sources of disks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the names of the sources")]
pub enum Plugin {
    Csi { driver: CompactString },
    AwsEbs,
    AzureDisk,
    Cinder,
    GcePd,
    Portworx,
    Vsphere,
    Iscsi,
    FibreChannel,
    Flex,
}

/// A pod's `VolumeSource` in protobuf, or a PersistentVolume's spec in JSON.
#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Sources {
    #[prost(message, optional, boxed, tag = "3")]
    gce_persistent_disk: Option<Box<Partitioned>>,
    #[prost(message, optional, boxed, tag = "4")]
    aws_elastic_block_store: Option<Box<Partitioned>>,
    #[prost(message, optional, boxed, tag = "8")]
    iscsi: Option<Box<Iscsi>>,
    #[serde(skip)]
    #[prost(message, optional, tag = "10")]
    pub claim: Option<ClaimSource>,
    #[prost(message, optional, boxed, tag = "12")]
    flex_volume: Option<Box<Flex>>,
    #[prost(message, optional, boxed, tag = "13")]
    cinder: Option<Box<Plain>>,
    #[prost(message, optional, boxed, tag = "17")]
    fc: Option<Box<FibreChannel>>,
    #[prost(message, optional, boxed, tag = "20")]
    vsphere_volume: Option<Box<Vsphere>>,
    #[prost(message, optional, boxed, tag = "22")]
    azure_disk: Option<Box<Azure>>,
    #[prost(message, optional, boxed, tag = "24")]
    portworx_volume: Option<Box<Plain>>,
    #[serde(skip)]
    #[prost(bytes = "bytes", optional, tag = "29")]
    pub ephemeral: Option<Bytes>,
}

#[derive(Message)]
pub(crate) struct ClaimSource {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Partitioned {
    #[serde(rename = "volumeID", alias = "pdName")]
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    fs_type: String,
    #[prost(int32, tag = "3")]
    partition: i32,
    #[prost(bool, tag = "4")]
    read_only: bool,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Plain {
    #[serde(rename = "volumeID")]
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    fs_type: String,
    #[prost(bool, tag = "3")]
    read_only: bool,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Iscsi {
    #[prost(string, tag = "1")]
    target_portal: String,
    #[prost(string, tag = "2")]
    iqn: String,
    #[prost(int32, tag = "3")]
    lun: i32,
}

#[derive(Deserialize, Message)]
#[serde(default)]
struct Flex {
    #[prost(string, tag = "1")]
    driver: String,
}

#[derive(Deserialize, Message)]
#[serde(default)]
struct FibreChannel {
    #[serde(rename = "targetWWNs")]
    #[prost(string, repeated, tag = "1")]
    targets: Vec<String>,
    #[prost(int32, optional, tag = "2")]
    lun: Option<i32>,
    #[prost(string, repeated, tag = "5")]
    wwids: Vec<String>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Vsphere {
    #[prost(string, tag = "1")]
    volume_path: String,
    #[prost(string, tag = "2")]
    fs_type: String,
    #[prost(string, tag = "3")]
    storage_policy_name: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Azure {
    #[serde(rename = "diskURI")]
    #[prost(string, tag = "2")]
    uri: String,
    #[prost(string, tag = "3")]
    caching_mode: String,
    #[prost(string, tag = "4")]
    fs_type: String,
    #[prost(bool, tag = "5")]
    read_only: bool,
}

impl Disk {
    pub(crate) fn new(plugin: Plugin, id: &str) -> Self {
        Self { plugin, id: id.into(), fs_type: "".into(), is_read_only: false, option: "".into() }
    }

    fn with(self, fs_type: &str, is_read_only: bool, option: &str) -> Self {
        Self { fs_type: fs_type.into(), is_read_only, option: option.into(), ..self }
    }
}

impl Sources {
    pub fn disk(&self) -> Option<Disk> {
        let partitioned = |plugin, source: &Option<Box<Partitioned>>| {
            let source = source.as_ref()?;
            Some(Disk::new(plugin, &source.id).with(
                &source.fs_type,
                source.read_only,
                &source.partition.to_string(),
            ))
        };
        let plain = |plugin, source: &Option<Box<Plain>>| {
            source
                .as_ref()
                .map(|source| Disk::new(plugin, &source.id).with(&source.fs_type, source.read_only, ""))
        };
        // These two are the names that a kubelet waits for, in Go's way of printing a list.
        let iscsi =
            |source: &Iscsi| format_compact!("{}:{}:{}", source.target_portal, source.iqn, source.lun);
        let fibre = |source: &FibreChannel| match source.lun.filter(|_| !source.targets.is_empty()) {
            Some(lun) => format!("[{}]:{lun}", source.targets.join(" ")),
            None => format!("[{}]", source.wwids.join(" ")),
        };
        let azure = |source: &Azure| {
            Disk::new(Plugin::AzureDisk, &source.uri).with(
                &source.fs_type,
                source.read_only,
                &source.caching_mode,
            )
        };
        let vsphere = |source: &Vsphere| {
            Disk::new(Plugin::Vsphere, &source.volume_path).with(
                &source.fs_type,
                false,
                &source.storage_policy_name,
            )
        };
        partitioned(Plugin::GcePd, &self.gce_persistent_disk)
            .or_else(|| partitioned(Plugin::AwsEbs, &self.aws_elastic_block_store))
            .or_else(|| plain(Plugin::Cinder, &self.cinder))
            .or_else(|| plain(Plugin::Portworx, &self.portworx_volume))
            .or_else(|| self.azure_disk.as_deref().map(azure))
            .or_else(|| self.vsphere_volume.as_deref().map(vsphere))
            .or_else(|| self.iscsi.as_deref().map(|source| Disk::new(Plugin::Iscsi, &iscsi(source))))
            .or_else(|| self.fc.as_deref().map(|source| Disk::new(Plugin::FibreChannel, &fibre(source))))
            .or_else(|| self.flex_volume.as_deref().map(|source| Disk::new(Plugin::Flex, &source.driver)))
    }
}
