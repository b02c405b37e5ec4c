//! A long list that is read a page at a time, and goes on where an error stopped it. Begun anew each
//! time, a list with more pages than its rate limit allows would never be read.

use std::time::SystemTime;

use spot_expander_core::model::CallOutcome;
use tokio::sync::{Mutex, MutexGuard};

use super::keep;
use crate::telemetry::ApiResult;

/// `Q` is one query, and `T` what their pages add up to.
pub struct Paging<Q, T>(Mutex<Progress<Q, T>>);

pub struct Progress<Q, T> {
    queries: Vec<Q>,
    /// How many of those have been read to their end, and the token of the next page.
    done: usize,
    token: Option<String>,
    /// A token is good only for the very same query, and that may name a time.
    pub began: SystemTime,
    pub read: T,
}

impl<Q, T: Default> Default for Paging<Q, T> {
    fn default() -> Self {
        Self(Mutex::new(Progress::of(Vec::new())))
    }
}

impl<Q: PartialEq, T: Default> Paging<Q, T> {
    pub async fn resume(&self, queries: Vec<Q>) -> MutexGuard<'_, Progress<Q, T>> {
        let mut progress = self.0.lock().await;
        if progress.queries != queries
            || !progress.began.elapsed().is_ok_and(|age| age < keep::UNFINISHED_LIST)
        {
            *progress = Progress::of(queries);
        }
        progress
    }
}

impl<Q, T: Default> Progress<Q, T> {
    fn of(queries: Vec<Q>) -> Self {
        Self { queries, done: 0, token: None, began: SystemTime::now(), read: T::default() }
    }

    /// The query of the next page, and its token unless that is the first.
    pub fn next_page(&self) -> Option<(&Q, Option<String>)> {
        Some((self.queries.get(self.done)?, self.token.clone()))
    }

    /// A token that is refused has expired, so the list begins again.
    pub fn heed<P>(&mut self, page: ApiResult<P>) -> ApiResult<P> {
        if page.as_ref().is_err_and(|error| error.outcome == CallOutcome::Refused) {
            self.finish();
        }
        page
    }

    pub fn turn(&mut self, token: Option<impl Into<String>>) {
        self.token = token.map(Into::into).filter(|token| !token.is_empty());
        self.done += usize::from(self.token.is_none());
    }

    pub fn finish(&mut self) -> T {
        std::mem::replace(self, Self::of(Vec::new())).read
    }
}
