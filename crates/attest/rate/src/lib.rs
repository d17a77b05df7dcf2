//! A rate limit that takes the time as an argument, for the domains and for the host.
#![no_std]

/// Admits a burst of events at once, and one per interval in the long run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RateLimit {
    interval_ns: u64,
    burst_ns: u64,
    /// When the whole burst will be available again, if no more events are admitted.
    paid_at_ns: u64,
}

impl RateLimit {
    /// Returns a limit with its whole burst unspent. An interval of zero admits everything.
    pub const fn new(interval_ns: u64, burst: u32) -> Self {
        Self { interval_ns, burst_ns: interval_ns.saturating_mul(burst as u64), paid_at_ns: 0 }
    }

    /// Counts an event at `now_ns` and returns true, if the limit allows one.
    pub fn admit(&mut self, now_ns: u64) -> bool {
        let paid_at_ns = self.paid_at_ns.max(now_ns).saturating_add(self.interval_ns);
        let admitted = paid_at_ns - now_ns <= self.burst_ns;
        if admitted {
            self.paid_at_ns = paid_at_ns;
        }
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admits_a_burst_and_then_one_per_interval() {
        let mut limit = RateLimit::new(10, 3);
        let admitted = [0, 0, 0, 0, 9, 10, 10, 20].map(|now| limit.admit(now));
        assert_eq!(admitted, [true, true, true, false, false, true, false, true]);
    }

    #[test]
    fn a_long_pause_saves_up_only_one_burst() {
        let mut limit = RateLimit::new(10, 2);
        assert_eq!([1000; 3].map(|now| limit.admit(now)), [true, true, false]);
    }

    #[test]
    fn a_zero_interval_is_no_limit() {
        let mut limit = RateLimit::new(0, 0);
        assert!((0..100).all(|_| limit.admit(5)));
    }
}
