//! What the tables say of each controller.

use anyhow::Result;
use kcm_client::{Client, Config};
use kcm_informer::Factory;
use kcm_runtime::{AnyController, Clusters};

use crate::flags::Flags;

/// For controllers that have no flag for it.
pub const FEW_WORKERS: u16 = 5;

/// What a controller is built from.
pub struct Parts<'a> {
    pub flags: &'a Flags,
    pub config: &'a Config,
    pub factory: &'a Factory,
    pub client: &'a Client,
    pub clusters: &'a Clusters,
}

type Build = fn(&Parts<'_>) -> Result<Box<dyn AnyController>>;

pub struct Entry {
    /// The canonical name for `--controllers`, then any older one.
    pub names: &'static [&'static str],
    pub on_by_default: bool,
    /// The name of its service account, and its name in the user agent.
    pub component: &'static str,
    /// Whether it acts as the manager itself, whatever the flags say.
    pub is_privileged: bool,
    /// Its multiples of `--kube-api-qps` and `--kube-api-burst`.
    pub rate: (u32, u32),
    /// Why other flags keep it from running, if they do.
    pub obstacle: fn(&Flags) -> Option<&'static str>,
    pub workers: fn(&Flags) -> u16,
    pub(super) build: Build,
    /// Further queues that it runs, under the same account.
    pub(super) companions: &'static [Build],
}

/// The entry of a module that has `COMPONENT` and `controller(factory, client)`, with its names.
macro_rules! entry {
    ($($module:ident)::+, $($name:literal),+) => {
        Entry::new(&[$($name),+], $($module)::+::COMPONENT, |parts| {
            $($module)::+::controller(parts.factory, parts.client)
        })
    };
}
pub(super) use entry;

impl Entry {
    pub(super) const fn new(names: &'static [&'static str], component: &'static str, build: Build) -> Self {
        Self {
            names,
            on_by_default: true,
            component,
            is_privileged: false,
            rate: (1, 1),
            obstacle: |_| None,
            workers: |_| 1,
            build,
            companions: &[],
        }
    }

    pub(super) const fn off_by_default(self) -> Self {
        Self { on_by_default: false, ..self }
    }

    pub(super) const fn privileged(self) -> Self {
        Self { is_privileged: true, ..self }
    }

    pub(super) const fn with_rate(self, qps: u32, burst: u32) -> Self {
        Self { rate: (qps, burst), ..self }
    }

    pub(super) const fn unless(self, obstacle: fn(&Flags) -> Option<&'static str>) -> Self {
        Self { obstacle, ..self }
    }

    pub(super) const fn with_workers(self, workers: fn(&Flags) -> u16) -> Self {
        Self { workers, ..self }
    }

    pub(super) const fn with_companions(self, companions: &'static [Build]) -> Self {
        Self { companions, ..self }
    }

    pub fn build(&self, parts: &Parts<'_>) -> Result<Vec<Box<dyn AnyController>>> {
        [self.build].iter().chain(self.companions).map(|build| build(parts)).collect()
    }
}
