//! What is known of an endpoint's health, from checks and from real requests.

use std::time::Duration;

use tokio::time::Instant;

const EJECTION: Duration = Duration::from_secs(5);
const FAILURES_TO_EJECT: u32 = 3;
const CLOSES_TO_SUSPECT: u32 = 5;

/// Lower is preferred. Even the worst is still tried when nothing better is left, so a pool is
/// never ejected as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Healthy,
    /// It has stopped keeping connections alive, as a draining server does. Leaving it now
    /// avoids the race with the closing of its listener, which no retry can mend for a POST.
    Leaving,
    Unhealthy,
}

#[derive(Clone, Copy)]
pub enum Sign {
    Answered { keeps_alive: bool },
    Refused,
    Failed,
    Checked { passed: bool },
}

#[derive(Default)]
pub struct Health {
    pub has_failed_check: bool,
    failures: u32,
    /// Answers in a row that closed the connection, counted once one has kept it.
    closes: Option<u32>,
    demoted: Option<(Standing, Instant)>,
}

impl Health {
    pub fn standing(&self) -> Standing {
        match self.demoted {
            _ if self.has_failed_check => Standing::Unhealthy,
            Some((standing, until)) if Instant::now() < until => standing,
            _ => Standing::Healthy,
        }
    }

    pub fn note(&mut self, sign: Sign) {
        match sign {
            Sign::Answered { keeps_alive } => {
                self.failures = 0;
                self.demoted = None;
                self.closes = if keeps_alive {
                    Some(0)
                } else {
                    self.closes.map(|n| n.saturating_add(1))
                };
                if self.closes >= Some(CLOSES_TO_SUSPECT) {
                    self.demote(Standing::Leaving);
                }
            }
            Sign::Refused => self.demote(Standing::Unhealthy),
            Sign::Failed => {
                self.failures = self.failures.saturating_add(1);
                if self.failures >= FAILURES_TO_EJECT {
                    self.demote(Standing::Unhealthy);
                }
            }
            Sign::Checked { passed } => self.has_failed_check = !passed,
        }
    }

    fn demote(&mut self, standing: Standing) {
        self.demoted = Some((standing, Instant::now() + EJECTION));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEPT: Sign = Sign::Answered { keeps_alive: true };
    const CLOSED: Sign = Sign::Answered { keeps_alive: false };

    fn after(signs: &[Sign]) -> Health {
        let mut health = Health::default();
        signs.iter().for_each(|sign| health.note(*sign));
        health
    }

    #[tokio::test(start_paused = true)]
    async fn only_failures_in_a_row_eject_and_only_for_a_while() {
        let failed = Sign::Failed;
        assert_eq!(
            after(&[failed, failed, KEPT, failed]).standing(),
            Standing::Healthy
        );
        let ejected = after(&[failed; 3]);
        assert_eq!(ejected.standing(), Standing::Unhealthy);
        tokio::time::advance(EJECTION).await;
        assert_eq!(ejected.standing(), Standing::Healthy);
    }

    #[test]
    fn closing_connections_is_a_sign_only_in_a_server_that_kept_them() {
        assert_eq!(after(&[CLOSED; 9]).standing(), Standing::Healthy);
        let draining = [KEPT, CLOSED, CLOSED, CLOSED, CLOSED, CLOSED];
        assert_eq!(after(&draining).standing(), Standing::Leaving);
    }

    #[test]
    fn answers_do_not_outweigh_a_failed_check() {
        assert_eq!(
            after(&[Sign::Checked { passed: false }, KEPT]).standing(),
            Standing::Unhealthy
        );
    }
}
