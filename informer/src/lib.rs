//! Shared, indexed caches of Kubernetes resources, kept current by list and watch.
//!
//! Promises, each with a test of that name in `tests/`:
//!
//! - *The store changes before handlers hear*, so it may be further ahead than the change they are given.
//! - *A relist is atomic and reports what vanished*, as tombstones ahead of all other changes.
//! - *A partial snapshot never reaches the store.*
//! - *A recreated object looks like an update* if it happened between snapshots: compare UIDs.
//! - *A late handler first hears of every object*, and misses or repeats no change.
//! - *An undecodable object costs only itself*, and is never taken for deleted.
//! - *A silent watch is replaced.*
//!
//! Not promised: that a handler sees every state of an object, or any order between resources.
//!
//! Handlers and indexes run on an ingest thread. They must be quick and must not block. A panic there ends the
//! process, since the cache could no longer be trusted.

mod backoff;
mod discovery;
mod factory;
mod forms;
mod freshness;
mod index;
mod informer;
mod ingest;
mod ingest_threads;
mod link;
mod meta;
mod metadata;
mod pool;
mod reflector;
mod registry;
mod report;
mod scope;
mod shared_read;
mod store;
mod takeover;

pub use discovery::{Discovery, Kind, Kinds};
pub use factory::Factory;
pub use forms::{Cached, Document, Typed, View, Whole};
pub use freshness::{Freshness, Write};
pub use index::{ByNamespace, Index, IndexView, Indexed};
pub use informer::Informer;
pub use meta::{Deletion, Labels, Meta, ObjectKey, OwnerReference, Uid, Version, wire};
pub use metadata::{MetaCache, MetaChange, MetaRef};
pub use pool::Pool;
pub use registry::FormConflict;
pub use report::{CacheReport, Unready};
pub use scope::Scope;
pub use shared_read::SharedRead;
pub use store::Change;
