//! Lists and watches, read as they arrive.

use bytes::BytesMut;
use futures_util::FutureExt;
use reqwest::Response;

use crate::connections::Stream;
use crate::exchange::in_time;
use crate::framing::{ListFramer, WatchFramer};
use crate::{Encoded, Error, Format, ListMeta, WatchEvent};

/// Chunks that have already arrived are gathered up to this size, to save hand-overs between threads.
const BATCH_BYTES: usize = 64 << 10;

pub(crate) struct Body {
    response: Response,
    buffer: BytesMut,
    /// How the body ended, kept until the bytes before the end have been handed out.
    end: Option<Result<(), Error>>,
    _stream: Stream,
}

impl Body {
    pub fn new(response: Response, stream: Stream) -> Self {
        Self { response, buffer: BytesMut::new(), end: None, _stream: stream }
    }

    /// Waits for more bytes; `false` means there are none. Safe to cancel.
    async fn fill(&mut self) -> Result<bool, Error> {
        if let Some(end) = self.end.clone() {
            return end.map(|()| false);
        }
        if self.buffer.is_empty() {
            // Or every quiet watch would keep the room that its snapshot needed.
            self.buffer = BytesMut::new();
        }
        let (mut chunks, mut length) = (Vec::new(), 0);
        let mut arrived = Some(self.response.chunk().await);
        while let Some(chunk) = arrived.take() {
            match chunk {
                Ok(Some(chunk)) => {
                    length += chunk.len();
                    chunks.push(chunk);
                }
                Ok(None) => self.end = Some(Ok(())),
                Err(error) => self.end = Some(Err(error.into())),
            }
            if self.end.is_none() && length < BATCH_BYTES {
                arrived = self.response.chunk().now_or_never();
            }
        }
        self.buffer.reserve(length);
        chunks.iter().for_each(|chunk| self.buffer.extend_from_slice(chunk));
        Ok(true)
    }
}

/// The items of one list reply.
pub struct ListStream {
    body: Body,
    framer: ListFramer,
}

impl ListStream {
    pub(crate) fn new(format: Format, body: Body) -> Self {
        Self { body, framer: ListFramer::new(format) }
    }

    /// The next items, or `None` at the end. Only [`ListStream::finish`] tells whether the list was whole.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Encoded>>, Error> {
        while in_time(self.body.fill()).await?? {
            let mut items = Vec::new();
            while let Some(item) = self.framer.next(&mut self.body.buffer)? {
                items.push(item);
            }
            if !items.is_empty() {
                return Ok(Some(items));
            }
        }
        Ok(None)
    }

    /// The list's metadata, or an error if it was cut short.
    pub fn finish(self) -> Result<ListMeta, Error> {
        Ok(self.framer.finish(&self.body.buffer)?)
    }

    /// Reads all items of a list that is known to be short.
    pub async fn collect(mut self) -> Result<Vec<Encoded>, Error> {
        let mut items = Vec::new();
        while let Some(batch) = self.next_batch().await? {
            items.extend(batch);
        }
        self.finish().map(|_| items)
    }
}

/// The events of one watch.
pub struct WatchStream {
    body: Body,
    framer: WatchFramer,
    failure: Option<Error>,
}

impl WatchStream {
    pub(crate) fn new(format: Format, body: Body) -> Self {
        Self { body, framer: WatchFramer::new(format), failure: None }
    }

    /// The next events, or `None` when the server has closed the watch. Safe to cancel.
    ///
    /// An `ERROR` event becomes [`Error::Api`], after the events before it have been returned.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<WatchEvent>>, Error> {
        let mut events = Vec::new();
        while events.is_empty() {
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
            if !self.body.fill().await? {
                return Ok(None);
            }
            while let Some(event) = self.framer.next(&mut self.body.buffer).transpose() {
                match event {
                    Ok(event) => events.push(event),
                    Err(failure) => {
                        self.failure = Some(failure);
                        break;
                    }
                }
            }
        }
        Ok(Some(events))
    }
}
