//! Attaches the disks of pods to their nodes, and detaches them once no pod there needs them and they are unmounted.
//!
//! What is attached is read from the VolumeAttachments and the nodes at every sync, so there is nothing to rebuild after a
//! restart. A key is a node.

mod attempts;
mod detaching;
mod exclusion;
mod grants;
mod metrics;
mod plan;
mod volumes;
mod wiring;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use attempts::Attempts;
use compact_str::CompactString;
use exclusion::Exclusion;
use jiff::Timestamp;
use kcm_client::Client;
use kcm_client::events::Severity::Normal;
use kcm_common::metadata::if_unchanged;
use kcm_common::notices::Notices;
use kcm_common::outcomes::{all, unless_gone};
use kcm_common::pods::indexes::ByNode;
use kcm_informer::{Cached, Factory, Index, Indexed, Informer, ObjectKey, Typed};
use kcm_model::storage::VolumeAttachment;
use kcm_model::{AttachedVolume, Node, Pod};
use kcm_runtime::{AnyController, Next, Result, Task, Writer};
use parking_lot::Mutex;
use plan::{Attachment, Situation, Step};
use serde_json::json;
use volumes::{Need, Needs, Resolver, UniqueName};

use crate::operations::record_attempt;

/// The name of this controller's service account.
pub const COMPONENT: &str = "attachdetach-controller";

const FAILED: &str = "FailedAttachVolume";
/// How often a node looks whether another has let go of a disk. That takes no request.
const POLL: Duration = Duration::from_millis(500);
/// How often the server is asked about what a cache does not show yet.
const RECHECK: Duration = Duration::from_secs(5);
/// How long a driver may take before the pods are told.
const ATTACH_PATIENCE: Duration = Duration::from_secs(120);

struct AttachmentsByNode;

impl Index<VolumeAttachment> for AttachmentsByNode {
    type Value = CompactString;

    fn values(attachment: &VolumeAttachment) -> impl Iterator<Item = CompactString> {
        [attachment.node.clone()].into_iter()
    }
}

struct Attacher {
    nodes: Informer<Node>,
    pods: Indexed<Pod, ByNode>,
    attachments: Informer<VolumeAttachment>,
    by_node: Indexed<VolumeAttachment, AttachmentsByNode>,
    resolver: Resolver,
    exclusion: Exclusion,
    forces_on_timeout: bool,
    memories: Mutex<HashMap<ObjectKey, Memory>>,
}

/// What is remembered of a node that has disks.
#[derive(Default)]
struct Memory {
    /// Since when each has not been needed. As upstream's, these clocks restart with the process.
    unneeded: HashMap<UniqueName, Instant>,
    /// Those clocks start only when every pod's disks are known.
    was_uncertain: bool,
    /// Those whose attachment we may have created, until the cache or the server says.
    in_doubt: HashSet<UniqueName>,
    /// A node that is deleted has not unmounted anything by that.
    last_mounted: Box<[CompactString]>,
    notices: Notices,
    attempts: Attempts,
}

/// One sync of one node.
struct Round<'a> {
    key: &'a ObjectKey,
    node: Option<Arc<Node>>,
    needs: &'a Needs,
    /// The node's `volumesAttached`, as it is to be.
    listed: Vec<AttachedVolume>,
    next: Option<Duration>,
}

/// The controller. With `forces_on_timeout`, a disk is detached from a node that is not ready and has not unmounted it in
/// six minutes.
pub fn controller(
    factory: &Factory,
    client: &Client,
    forces_on_timeout: bool,
) -> Result<Box<dyn AnyController>> {
    let (nodes, pods, attachments) = (factory.informer()?, factory.informer()?, factory.informer()?);
    let resolver =
        Resolver { claims: factory.informer()?, volumes: factory.informer()?, drivers: factory.informer()? };
    let (builder, exclusion) = (
        wiring::builder(client, &nodes, &pods, &attachments, &resolver),
        Exclusion::new(&nodes, &resolver.volumes, &attachments),
    );
    let builder = builder
        .exports(metrics::totals(&nodes, &pods, &resolver)?)
        .exports(metrics::in_use(&nodes, &pods, &resolver)?);
    let (pods, by_node, memories) = (pods.index(), attachments.index(), Mutex::default());
    Ok(Box::new(builder.build(Attacher {
        nodes,
        pods,
        attachments,
        by_node,
        resolver,
        exclusion,
        forces_on_timeout,
        memories,
    })))
}

impl Task for Attacher {
    type Key = ObjectKey;

    fn run(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let node = self.nodes.get(key);
        if node.as_ref().is_some_and(|node| !node.is_attached_for) || self.nodes.is_unreadable(key) {
            return Ok(Next::Idle);
        }
        let listed = node.as_ref().map(|node| node.volumes_attached.to_vec()).unwrap_or_default();
        let needs = &self.resolver.needs(&self.pods.get(&key.name));
        let mut round = Round { key, node, needs, listed, next: None };
        let mut memory = self.memories.lock().remove(key).unwrap_or_default();
        let disks = self.disks(&round, &memory);
        let outcome = self.sync(&mut round, &disks, &mut memory, writer);
        if !disks.is_empty() || !memory.in_doubt.is_empty() || !memory.notices.is_empty() {
            self.memories.lock().insert(key.clone(), memory);
        }
        writer.retry_within(round.next);
        outcome.map(|()| Next::earliest([round.next]))
    }
}

impl Round<'_> {
    fn is_listed(&self, disk: &UniqueName) -> bool {
        self.listed.iter().any(|volume| volume.name == disk.0)
    }

    fn wake_in(&mut self, delay: Duration) {
        self.next = Some(self.next.map_or(delay, |next| next.min(delay)));
    }
}

type Disks = BTreeMap<UniqueName, Option<Arc<VolumeAttachment>>>;

impl Attacher {
    /// Every disk that the node needs, lists or has an attachment for.
    fn disks(&self, round: &Round<'_>, memory: &Memory) -> Disks {
        let listed =
            round.listed.iter().map(|volume| UniqueName(volume.name.clone())).filter(UniqueName::is_ours);
        let attached = self
            .by_node
            .get(&round.key.name)
            .into_iter()
            .filter_map(|attachment| self.resolver.disk_of(&attachment));
        let with_attachment = |disk: UniqueName| {
            let attachment = disk.attachment_on(&round.key.name).and_then(|key| self.attachments.get(&key));
            (disk, attachment)
        };
        // An attachment whose PersistentVolume is gone no longer says which disk it is for.
        let remembered = memory.unneeded.keys().chain(&memory.in_doubt).cloned().map(with_attachment);
        BTreeSet::from_iter(round.needs.disks.keys().cloned().chain(listed).chain(attached))
            .into_iter()
            .map(with_attachment)
            .chain(remembered.filter(|(_, attachment)| attachment.is_some()))
            .collect()
    }

    fn sync(
        &self,
        round: &mut Round<'_>,
        disks: &Disks,
        memory: &mut Memory,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let name = round.key.name.as_str();
        self.settle_grants(round, disks, &mut memory.in_doubt);
        if !memory.in_doubt.is_empty() {
            round.wake_in(RECHECK);
        }
        memory.notices.turn();
        memory.attempts.settle(disks);
        memory.unneeded.retain(|disk, _| disks.contains_key(disk) && !round.needs.disks.contains_key(disk));
        if round.needs.is_uncertain || memory.was_uncertain {
            memory.unneeded.clear();
        }
        memory.was_uncertain = round.needs.is_uncertain;
        round.node.iter().for_each(|node| memory.last_mounted = node.volumes_in_use.clone());
        for (pod, volume) in &round.needs.unsupported {
            let message = format!(
                "kcm does not attach FlexVolume or azureFile volumes, so {volume:?} cannot be used if its driver needs that"
            );
            memory.notices.warn_on(writer, &Pod::RESOURCE, &pod.meta, FAILED, &message);
        }
        let (mut attach, mut detach, mut listing) = (Vec::new(), Vec::new(), Vec::new());
        // Those whose plugin takes no more than that to detach them.
        let mut unlisted = Vec::new();
        for (disk, attachment) in disks {
            let is_needed = round.needs.disks.contains_key(disk);
            let is_mounted = memory.last_mounted.iter().any(|mounted| *mounted == disk.0);
            let force = if is_needed {
                None
            } else {
                self.force(
                    round,
                    *memory.unneeded.entry(disk.clone()).or_insert_with(Instant::now),
                    is_mounted,
                )
            };
            let state = match attachment {
                _ if disk.csi().is_none() => Attachment::Unneeded,
                None => Attachment::Missing,
                Some(attachment) if attachment.meta().is_terminating() => Attachment::Detaching,
                Some(attachment) if attachment.is_attached => Attachment::Attached,
                Some(_) => Attachment::Attaching,
            };
            let step = Situation {
                is_needed,
                attachment: state,
                is_listed: round.is_listed(disk),
                is_mounted: is_mounted && force.is_none(),
            }
            .step();
            let is_arriving = step == Step::Attach || (step == Step::List && state == Attachment::Unneeded);
            if is_arriving
                && (round.node.is_none() || !self.may_have(round, disk, &mut memory.notices, writer))
            {
                continue;
            }
            match (step, round.needs.disks.get(disk), attachment) {
                (Step::Attach, Some(need), _) => {
                    memory.attempts.begin_attaching(disk);
                    attach.extend(need.attachment(disk, name).map(|body| ((disk.clone(), need), body)))
                }
                (Step::List, ..) => {
                    round.listed.push(AttachedVolume { name: disk.0.clone(), device_path: String::new() });
                    listing.push(disk);
                }
                (Step::Unlist, ..) => {
                    round.listed.retain(|volume| volume.name != disk.0);
                    unlisted.extend((state == Attachment::Unneeded).then_some((disk, force)));
                }
                (Step::Detach, _, Some(attachment)) => detach.push((disk, attachment, force)),
                (_, Some(need), Some(attachment)) if state == Attachment::Attaching => {
                    match hindrance(disk, attachment) {
                        Ok(reason) => {
                            memory.attempts.end_attaching(disk, need, Some(&reason));
                            need.warn(&reason, &mut memory.notices, writer)
                        }
                        Err(left) => round.wake_in(left),
                    }
                }
                _ => {}
            }
        }
        let (subjects, bodies): (Vec<_>, Vec<_>) = attach.into_iter().unzip();
        let replies = writer.create_all(&VolumeAttachment::RESOURCE, "", &bodies);
        let attached = all(subjects.into_iter().zip(replies).map(|((disk, need), reply)| {
            let Err(error) = reply else { return Ok(()) };
            memory
                .in_doubt
                .extend((error.is_already_exists() || error.outcome_is_unknown()).then(|| disk.clone()));
            if error.is_already_exists() {
                return Ok(());
            }
            memory.attempts.end_attaching(&disk, need, Some(&error.to_string()));
            need.warn(&error.to_string(), &mut memory.notices, writer);
            Err(error).context("cannot create a VolumeAttachment")
        }));
        let arrived =
            Vec::from_iter(listing.into_iter().filter_map(|disk| round.needs.disks.get_key_value(disk)));
        let reported = report(round, arrived.iter().map(|(_, need)| *need), writer).inspect(|()| {
            arrived.iter().for_each(|(disk, need)| memory.attempts.end_attaching(disk, need, None));
            for (disk, force) in unlisted {
                record_attempt("volume_detach", &disk.plugin(), false, true, Duration::ZERO);
                metrics::count_detach(force);
            }
        });
        attached.and(reported).and(self.detach(round, &detach, &mut memory.attempts, writer))
    }
}

/// What to tell the pods of a disk that is not attached yet, or else how long its driver still has.
fn hindrance(disk: &UniqueName, attachment: &VolumeAttachment) -> Result<String, Duration> {
    if !attachment.error.is_empty() {
        return Ok(attachment.error.to_string());
    }
    let age =
        attachment.meta().created.and_then(|time| Timestamp::now().duration_since(time).try_into().ok());
    let (driver, handle) = disk.csi().unwrap_or_default();
    match ATTACH_PATIENCE.checked_sub(age.unwrap_or_default()) {
        Some(left) => Err(left),
        None => Ok(format!(
            "timed out waiting for external-attacher of {driver} CSI driver to attach volume {handle}"
        )),
    }
}

/// The patch carries the node's version, so nothing is unlisted on an outdated word of its kubelet.
fn report<'n>(
    round: &Round<'_>,
    arrived: impl Iterator<Item = &'n Need>,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let Some(node) = round.node.as_ref().filter(|node| *node.volumes_attached != *round.listed) else {
        return Ok(());
    };
    let patch = if_unchanged(&node.meta, json!({"status": {"volumesAttached": round.listed}}));
    unless_gone(writer.patch_status(&Node::RESOURCE, round.key, patch))
        .context("cannot update the node's status")?;
    for need in arrived {
        let message = format!("AttachVolume.Attach succeeded for volume {:?} ", need.name);
        need.pods.iter().for_each(|pod| {
            writer.event_on(&Pod::RESOURCE, &pod.meta, Normal, "SuccessfulAttachVolume", &message)
        });
    }
    Ok(())
}
