//! The flags that name other clusters.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use kcm_client::{Client, Config};
use kcm_runtime::{Clusters, Member, Site};
use tokio::runtime::Handle;

use super::{Flags, path};
use crate::upstream;

#[derive(Debug, Args)]
pub struct ClusterFlags {
    /// The contexts of the clusters in which Instances may be placed
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    multi_cluster_contexts: Vec<String>,

    /// Those of the contexts that count as empty, and to which nothing is written
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    multi_cluster_contexts_disabled: Vec<String>,

    /// The kubeconfig that has the contexts; without one, that of --kubeconfig
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    multi_cluster_kubeconfig: String,
}

impl Flags {
    /// `for_writing` puts on a member's client the limits that the manager's own has.
    pub fn clusters(
        &self,
        home: &Config,
        runtime: &Handle,
        for_writing: impl Fn(&Client) -> Client,
    ) -> Result<Clusters> {
        let flags = &self.clusters;
        let [contexts, disabled] = [&flags.multi_cluster_contexts, &flags.multi_cluster_contexts_disabled]
            .map(|list| Vec::from_iter(list.iter().map(|name| name.trim()).filter(|name| !name.is_empty())));
        for name in &disabled {
            ensure!(
                contexts.contains(name),
                "--multi-cluster-contexts-disabled: {name:?} is not in --multi-cluster-contexts"
            );
        }
        let site = |name: &str| {
            let file = path(&flags.multi_cluster_kubeconfig).or(path(&self.kubeconfig));
            let config =
                Config::from_context(&file.context("--multi-cluster-contexts needs a kubeconfig")?, name)?;
            let (is_home, is_disabled) = (config.server() == home.server(), disabled.contains(&name));
            ensure!(
                !(is_home && is_disabled),
                "--multi-cluster-contexts-disabled: {name:?} is the control cluster"
            );
            if is_home || is_disabled {
                return Ok(if is_home { Site::Home } else { Site::Disabled });
            }
            let client = upstream::client(&config, self.pacing(), runtime)?;
            let writer = for_writing(&client.for_component("multi-cluster")?);
            Ok(Site::Member(Arc::new(Member::new(name, client.for_component("shared-informers")?, &writer)?)))
        };
        contexts.iter().map(|&name| Ok((name.to_owned(), site(name)?))).collect()
    }
}
