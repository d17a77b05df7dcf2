//! Starts the right steps for an operation, and implements the short ones: reset, erase and feed.

use std::time::Duration;

use hydra_protocol::{PAGE, Service, Welcome};
use hydra_recovery::commands::{Opcode, erasure_proof, unpack};
use sha2::Digest;

use super::operation::{Expected, Operation};
use super::outcome::{Effect, Outcome};
use super::steps::{Halt, OperationRun, Step};
use super::stop::Stop;
use crate::text::{count, size};
use crate::{Diagnosis, Error, Transport};

impl<T: Transport> OperationRun<'_, T> {
    /// Carries out an operation on a device that should hold `running`. Only an update can go ahead
    /// if that is `None`.
    pub async fn run(
        mut self,
        operation: &Operation,
        running: Option<&Expected>,
    ) -> Result<Outcome, Error> {
        let ending = self.dispatch(operation, running).await;
        self.conclude(ending)
    }

    async fn dispatch(
        &mut self,
        operation: &Operation,
        running: Option<&Expected>,
    ) -> Step<Outcome> {
        let welcome = self.await_welcome(None, self.timeouts.silence).await?;
        let running = running.filter(|e| e.reference.release() == welcome.release);
        let service = operation.service();
        let is_offered = |Expected { reference, .. }: &Expected| {
            reference.offers().has(service)
                || (service == Service::Erase && reference.vault().is_some())
        };
        // An image without a recovery domain may be too old to refuse the command itself.
        if running.is_some_and(|running| !is_offered(running)) {
            let reason =
                format!("its release does not offer {service}; see docs/guides/recovery.md");
            return Ok(Outcome::new(Effect::Refused, reason));
        }
        self.running = running.cloned();
        match (operation, running) {
            (Operation::Update(update), _) => self.update(update, welcome).await,
            (_, None) => Ok(self.inconclusive(&Diagnosis::OtherRelease)),
            (Operation::Reset, Some(running)) => self.reset(running, &welcome).await,
            (Operation::Heal(domains), Some(running)) => {
                self.heal(running, domains, &welcome).await
            }
            (Operation::Erase, Some(running)) => {
                let welcome = self.record_state().await?;
                self.erase(running, &welcome).await
            }
            (Operation::Feed, Some(running)) => self.feed(running, &welcome).await,
        }
    }

    async fn reset(&mut self, expected: &Expected, now: &Welcome) -> Step<Outcome> {
        if !self.has_rebooted_since_command(now) {
            match self.reboot().await {
                // An earlier run's command has taken effect while this run was preparing its own.
                Err(Halt::Stopped(Stop::Rebooted)) if self.sent_in_boot.is_some() => {}
                other => other?,
            }
        }
        let attestation = self.measure_new_boot(expected).await?;
        if attestation.diagnosis != Diagnosis::Matches {
            return Ok(self.untrusted("it rebooted", attestation));
        }
        Ok(Outcome::new(Effect::Done, "it has a new boot id, and its memory is what was shipped"))
    }

    async fn reboot(&mut self) -> Step<()> {
        let old = self.record_state().await?;
        if self.has_rebooted_since_command(&old) {
            return Ok(());
        }
        let (mut commands, status) = self.open(&old).await?;
        if status.is_resetting == 0 {
            match commands.execute(self.link(), &[], Opcode::Reset, &()).await {
                // If the response is lost, the rebooting device cannot repeat it.
                Ok(_) | Err(Stop::Silent | Stop::Rebooted) => {}
                Err(stop) => return Err(stop.into()),
            }
        }
        self.announce("waiting for it to reboot");
        self.await_welcome(Some(old.boot_id), self.timeouts.boot).await.map(drop)
    }

    /// Erases the vault first, so that no domain which restarts gets anything back from it. If that
    /// fails, the memory is still erased, but the operation does not count as done.
    async fn erase(&mut self, expected: &Expected, welcome: &Welcome) -> Step<Outcome> {
        let mut shown = Vec::new();
        if let Some(vault) = expected.reference.vault() {
            shown.push(self.erase_vault(vault, welcome, self.session).await);
        }
        if expected.reference.offers().has(Service::Erase) {
            let welcome = self.await_welcome(None, self.timeouts.silence).await?;
            shown.push(self.erase_memory(expected, &welcome).await);
        }
        let shown = shown.into_iter().collect::<Step<Vec<_>>>()?;
        Ok(Outcome::new(Effect::Done, shown.join("; ")))
    }

    async fn erase_memory(&mut self, expected: &Expected, welcome: &Welcome) -> Step<String> {
        let (mut commands, _) = self.open(welcome).await?;
        let mut once = self.session.map(|session| commands.once(session));
        let erasing = once.as_mut().unwrap_or(&mut commands);
        let answer = erasing.execute(self.link(), &[], Opcode::Erase, &()).await?;
        let erasable = &expected.reference.offers().erasable;
        let bytes: u64 = erasable.iter().map(|piece| piece.size).sum();
        let mut zeros = erasure_proof(&erasing.session, erasing.number);
        for at in (0..bytes).step_by(PAGE) {
            zeros.update(&[0; PAGE][..PAGE.min((bytes - at) as usize)]);
        }
        if zeros.finalize() != unpack::<[u8; 32], _>(&answer.payload) {
            let reason = "after the erase, that memory did not measure as zeros";
            return Err(Outcome::new(Effect::Compromised, reason).into());
        }
        // The restart wipes any copies of the erased bytes in the domains' data and stacks.
        self.wait_for_restarts(&mut commands).await?;
        let names = Vec::from_iter(erasable.iter().map(|piece| piece.name.as_str())).join(", ");
        Ok(format!("{} measured as zeros: {names}", size(bytes)))
    }

    async fn feed(&mut self, expected: &Expected, welcome: &Welcome) -> Step<Outcome> {
        let (mut commands, _) = self.open(welcome).await?;
        let attestation = self.measure(expected, &mut self.cursor.clone()).await?;
        if attestation.diagnosis != Diagnosis::Matches {
            return Ok(self.untrusted("it was to get a ticket", attestation));
        }
        commands.send(self.link(), Opcode::Feed, &()).await?;
        let deadline_ns = commands.status(self.link()).await?.deadline_ns.get();
        let left = Duration::from_nanos(deadline_ns.saturating_sub(commands.device_time_ns));
        let left = count(left.as_secs(), "second");
        let reason = format!("its memory is what was shipped, and it runs for {left} more");
        Ok(Outcome::new(Effect::Done, reason))
    }
}
