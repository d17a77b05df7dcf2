//! Lists stored alerts, and lets an operator resend or drop them.

use anyhow::{Result, ensure};

use crate::model::{AlertFilter, AlertState, StoredAlert};
use crate::store::Access;
use crate::transaction::{Fleet, View};

impl View<'_> {
    /// Returns the alerts that the filter admits, oldest first.
    pub fn alerts(&self, filter: &AlertFilter) -> Result<Vec<StoredAlert>> {
        self.store.alerts(filter)
    }

    /// Returns those of the filter's alerts whose ids or numbers are `typed`, or all if none is.
    pub fn alerts_called(
        &self,
        typed: &[String],
        filter: &AlertFilter,
    ) -> Result<Vec<StoredAlert>> {
        let names = |alert: &StoredAlert, typed: &String| {
            typed.trim() == alert.id || typed.trim().parse() == Ok(alert.number)
        };
        let mut alerts = self.alerts(filter)?;
        for typed in typed {
            let is_known = alerts.iter().any(|alert| names(alert, typed));
            ensure!(is_known, "no such alert is called {typed:?}; see `alert list`");
        }
        alerts.retain(|alert| typed.is_empty() || typed.iter().any(|typed| names(alert, typed)));
        Ok(alerts)
    }
}

impl Fleet {
    /// Sets the state of the alerts that `select` returns, and returns them as they were before.
    pub fn set_alert_states(
        &mut self,
        state: AlertState,
        select: impl FnOnce(&View) -> Result<Vec<StoredAlert>>,
    ) -> Result<Vec<StoredAlert>> {
        self.access(Access::Record, |view| {
            let alerts = select(view)?;
            alerts.iter().try_for_each(|alert| view.store.set_alert_state(alert.number, state))?;
            Ok(alerts)
        })
    }
}
