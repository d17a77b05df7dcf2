//! The query parameters that choose a part of a long list.

use std::num::NonZeroUsize;

use serde::Deserialize;

/// A page of devices, counted from one.
#[derive(Clone, Copy, Deserialize)]
pub struct DevicePage {
    pub page: Option<NonZeroUsize>,
    pub per_page: Option<NonZeroUsize>,
}

impl DevicePage {
    pub fn number(self) -> usize {
        self.page.map_or(1, NonZeroUsize::get)
    }

    pub fn size(self) -> usize {
        self.per_page.map_or(50, NonZeroUsize::get)
    }

    pub fn cut<T>(self, all: &mut Vec<T>) {
        all.drain(..all.len().min((self.number() - 1).saturating_mul(self.size())));
        all.truncate(self.size());
    }
}

/// A page of history, from the newest event back.
#[derive(Clone, Copy, Deserialize)]
pub struct HistoryPage {
    pub before: Option<i64>,
    limit: Option<u32>,
}

impl HistoryPage {
    pub fn limit(self) -> u32 {
        self.limit.unwrap_or(50).min(10_000)
    }
}
