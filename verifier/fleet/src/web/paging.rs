//! The query parameters that choose a part of a long list.

use std::num::NonZeroUsize;
use std::ops::Range;

use serde::Deserialize;

use crate::model::HistoryFilter;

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

    pub fn count(self, items: usize) -> usize {
        items.div_ceil(self.size()).max(1)
    }

    /// Returns this page or, if the list has shrunk below it, the last page.
    pub fn within(self, items: usize) -> Self {
        Self { page: NonZeroUsize::new(self.number().min(self.count(items))), ..self }
    }

    /// Returns the indices of this page's items in a list of so many.
    pub fn range(self, items: usize) -> Range<usize> {
        let start = items.min((self.number() - 1).saturating_mul(self.size()));
        start..items.min(start.saturating_add(self.size()))
    }
}

/// A page of history, from the newest event back.
#[derive(Clone, Copy, Deserialize)]
pub struct HistoryPage {
    before: Option<i64>,
    after: Option<i64>,
    pub limit: Option<u32>,
}

impl HistoryPage {
    pub fn limit(self) -> u32 {
        self.limit.unwrap_or(50).min(10_000)
    }

    pub fn of(self, filter: HistoryFilter) -> HistoryFilter {
        HistoryFilter {
            before: self.before,
            after: self.after,
            limit: Some(self.limit()),
            ..filter
        }
    }
}
