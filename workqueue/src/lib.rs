//! A work queue that deduplicates, delays and rate-limits keys.
//!
//! - A key is never held by two workers at once.
//! - Any number of adds while a key waits or is held cause exactly one more hand-out.
//! - Keys come out in the order they were added, [`Priority::Normal`] ahead of [`Priority::Low`].
//!
//! ```
//! let queue = kcm_workqueue::Queue::new();
//! queue.add("web");
//! queue.add("web");
//! queue.shut_down();
//! assert_eq!(queue.get().as_deref(), Some(&"web"));
//! assert!(queue.get().is_none());
//! ```

mod limiter;
mod queue;
mod state;
mod timers;

pub use limiter::{Bucket, Exponential, MaxOf, RateLimiter, default_limiter};
pub use queue::{Held, NoKey, Observer, Queue};
pub use state::Priority;

/// What a queue can hold.
pub trait Key: Clone + Eq + std::hash::Hash + Send + 'static {}

impl<K: Clone + Eq + std::hash::Hash + Send + 'static> Key for K {}
