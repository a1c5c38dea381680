//! Collections that take several replies.

use futures_util::{StreamExt, stream};

use crate::{Client, DecodeError, Encoded, Error, ListStream, Request};

/// The `limit` of a paged list.
pub const PAGE_SIZE: u32 = 500;
const LISTS_AT_ONCE: usize = 16;

/// The items of a collection, page after page.
pub struct Pages {
    client: Client,
    base: Request,
    page: Option<ListStream>,
    version: String,
}

impl Pages {
    /// The next items, or `None` once the whole collection has been read.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Encoded>>, Error> {
        while let Some(mut page) = self.page.take() {
            if let Some(items) = page.next_batch().await? {
                self.page = Some(page);
                return Ok(Some(items));
            }
            let meta = page.finish()?;
            self.version = meta.resource_version;
            if !meta.continue_token.is_empty() {
                let request = self.base.clone().query("continue", meta.continue_token);
                self.page = Some(self.client.list(&request).await?);
            }
        }
        Ok(None)
    }

    /// The version of the collection, known once it has been read.
    pub fn version(&self) -> &str {
        &self.version
    }
}

impl Client {
    /// Starts reading a collection that is at least as new as `since`. If that is empty the read is consistent.
    pub async fn pages(&self, request: Request, since: &str) -> Result<Pages, Error> {
        let page = self.list(&request.clone().query("resourceVersion", since)).await?;
        Ok(Pages { client: self.clone(), base: request, page: Some(page), version: String::new() })
    }

    /// Reads collections consistently, a few at a time, and keeps of each only what `visit` gathers. `visit` is
    /// told the position of the request. Blocks.
    pub fn survey<S: Default>(
        &self,
        requests: impl IntoIterator<Item = Request>,
        visit: impl Fn(usize, &mut S, &Encoded) -> Result<(), DecodeError>,
    ) -> Vec<Result<S, Error>> {
        let read = async |(position, request): (usize, Request)| {
            let gathered = async {
                let (mut pages, mut gathered) =
                    (self.pages(request.query("limit", PAGE_SIZE), "").await?, S::default());
                while let Some(items) = pages.next_batch().await? {
                    items.iter().try_for_each(|item| visit(position, &mut gathered, item))?;
                }
                Ok(gathered)
            };
            (position, gathered.await)
        };
        let reads = stream::iter(requests.into_iter().enumerate()).map(read).buffer_unordered(LISTS_AT_ONCE);
        let mut outcomes: Vec<_> = self.runtime().block_on(reads.collect());
        outcomes.sort_by_key(|&(position, _)| position);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }
}
