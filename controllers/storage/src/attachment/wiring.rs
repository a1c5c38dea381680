//! Which changes wake which nodes.

use std::sync::Arc;

use kcm_client::Client;
use kcm_common::pods::indexes::ByClaim;
use kcm_informer::{Cached, Change, Informer, ObjectKey};
use kcm_model::storage::VolumeAttachment;
use kcm_model::{Node, Pod};
use kcm_runtime::TaskBuilder;

use super::COMPONENT;
use super::volumes::{Resolver, is_done};

fn host_of(pod: &Pod) -> Option<ObjectKey> {
    (!pod.node_name.is_empty() && !pod.ties().volumes.is_empty()).then(|| ObjectKey::new("", &pod.node_name))
}

pub fn builder(
    client: &Client,
    nodes: &Informer<Node>,
    pods: &Informer<Pod>,
    attachments: &Informer<VolumeAttachment>,
    Resolver { claims, volumes, drivers }: &Resolver,
) -> TaskBuilder<ObjectKey> {
    let (users, all_nodes) = (pods.index::<ByClaim>(), nodes.clone());
    let hosts =
        move |claim: &ObjectKey| Vec::from_iter(users.get(claim).iter().map(Arc::as_ref).filter_map(host_of));
    let more_hosts = hosts.clone();
    let differ = |old: &Node, new: &Node| {
        let flags =
            |node: &Node| (node.meta.uid.clone(), node.ready, node.is_attached_for, node.is_out_of_service());
        flags(old) != flags(new)
            || old.volumes_in_use != new.volumes_in_use
            || old.volumes_attached != new.volumes_attached
    };
    TaskBuilder::new(COMPONENT, "attach_detach", client)
        .watches(nodes, move |change: &Change<Node>| {
            change
                .previous()
                .is_none_or(|old| differ(old, change.object()))
                .then(|| change.object().meta.key.clone())
        })
        .watches(pods, |change| {
            let (old, new) = (change.previous(), change.object());
            let is_news = old.is_none_or(|old| {
                (is_done(old), &old.node_name, &old.meta.uid) != (is_done(new), &new.node_name, &new.meta.uid)
            });
            Vec::from_iter(old.into_iter().chain([new]).filter(|_| is_news).filter_map(|pod| host_of(pod)))
        })
        .watches(attachments, |change| [ObjectKey::new("", &change.object().node)])
        .watches(claims, move |change| hosts(&change.object().meta().key))
        .watches(volumes, move |change| {
            change.object().claim.as_ref().map(|claim| more_hosts(&claim.key())).unwrap_or_default()
        })
        .watches(drivers, move |change| {
            let nodes = if change.is_background() { Vec::new() } else { all_nodes.list() };
            nodes.into_iter().map(|node| node.meta.key.clone())
        })
}
