//! The [`Transport`] trait, and the loops that send and retransmit messages over one.

use std::time::Duration;

use hydra_protocol::{
    Authentic, Command, Datagram, Hello, Inspect, Keys, Message, Nodes, Nonce, Refusal, Report,
    Request, Response, Sealed, ShortCommand, ShortResponse, Tag, Welcome,
};

use crate::backoff::Backoff;
use crate::{Answer, Error, Session};

/// Carries datagrams to and from one device, within one time limit.
pub trait Transport: Send {
    /// Returns the time since the transport was opened, or `None` once its limit has passed.
    fn now(&self) -> Option<Duration>;

    /// Sends a datagram. A failure counts as a lost datagram, and shows in [`Self::send_error`].
    fn send(&mut self, datagram: &[u8]);

    /// Waits for a datagram from anyone, but not past `until` or the limit.
    fn receive(
        &mut self,
        until: Duration,
    ) -> impl Future<Output = Result<Option<Datagram>, Error>> + Send;

    /// Tells the transport that the last datagram it received was a fresh and authentic report.
    fn reported(&mut self) {}

    /// Returns why this host could not send, if its last try failed.
    fn send_error(&self) -> Option<String>;
}

/// Sends a hello, and returns the device's welcome, or `None` if the device stays silent.
pub async fn greet(
    transport: &mut impl Transport,
    keys: &Keys,
) -> Result<Option<Authentic<Welcome>>, Error> {
    greet_with(transport, keys, Backoff::unbounded()).await
}

/// Works like [`greet`], and repeats the hello as `backoff` says.
pub async fn greet_with(
    transport: &mut impl Transport,
    keys: &Keys,
    backoff: Backoff,
) -> Result<Option<Authentic<Welcome>>, Error> {
    let hello = keys.seal(Hello::new(random_nonce()));
    let accept =
        |datagram: &[u8]| keys.open::<Welcome>(datagram).filter(|w| w.nonce == hello.nonce);
    ask(transport, &hello.sealed().to_datagram(), backoff, accept).await
}

/// Returns the id that a message shares with its answers, so that many devices can use one socket.
/// The id is not authenticated: anyone who saw the message can forge it.
pub fn exchange_id(datagram: &[u8]) -> Option<Nonce> {
    fn own_tag<M: Message>(datagram: &[u8]) -> Option<Tag> {
        Sealed::<M>::parse(datagram).map(|sealed| *sealed.tag())
    }
    let tag = own_tag::<Request>(datagram)
        .or_else(|| own_tag::<Inspect>(datagram))
        .or_else(|| Sealed::<Report>::peek(datagram).map(|report| report.request))
        .or_else(|| Sealed::<Refusal>::peek(datagram).map(|refusal| refusal.request))
        .or_else(|| Sealed::<Nodes>::peek(datagram).map(|nodes| nodes.inspect));
    tag.and_then(|tag| tag.first_chunk().copied())
        .or_else(|| Sealed::<Hello>::peek(datagram).map(|hello| hello.nonce))
        .or_else(|| Sealed::<Welcome>::peek(datagram).map(|welcome| welcome.nonce))
        .or_else(|| Sealed::<Command>::peek(datagram).map(|command| command.session))
        .or_else(|| Sealed::<Response>::peek(datagram).map(|response| response.session))
        .or_else(|| Sealed::<ShortCommand>::peek(datagram).map(|command| command.session))
        .or_else(|| Sealed::<ShortResponse>::peek(datagram).map(|response| response.session))
}

/// Runs `session` until it has an answer or the time is up.
pub async fn run(
    transport: &mut impl Transport,
    session: &mut Session<'_>,
) -> Result<Option<Answer>, Error> {
    while let Some(now) = transport.now() {
        session.transmit(now).iter().for_each(|datagram| transport.send(datagram));
        let datagram = transport.receive(session.due()).await?;
        if let Some(answer) = datagram.and_then(|datagram| session.receive(&datagram)) {
            if matches!(answer, Answer::Report { .. }) {
                transport.reported();
            }
            return Ok(Some(answer));
        }
    }
    Ok(session.postponed())
}

/// Sends `message` again and again, until `accept` takes a datagram or the time is up.
pub async fn ask<T>(
    transport: &mut impl Transport,
    message: &[u8],
    backoff: Backoff,
    accept: impl Fn(&[u8]) -> Option<T>,
) -> Result<Option<T>, Error> {
    let accept = |datagram: &[u8]| accept(datagram).map(|reply| (0, reply));
    Ok(ask_all(transport, &[message], backoff, accept).await?.pop().flatten())
}

/// Works like [`ask`] for several messages at once. `accept` says which one a datagram answers.
pub async fn ask_all<T>(
    transport: &mut impl Transport,
    messages: &[impl AsRef<[u8]>],
    mut backoff: Backoff,
    accept: impl Fn(&[u8]) -> Option<(usize, T)>,
) -> Result<Vec<Option<T>>, Error> {
    let mut replies: Vec<_> = messages.iter().map(|_| None).collect();
    while let Some(now) = transport.now().filter(|_| replies.iter().any(Option::is_none)) {
        if backoff.fire(now) {
            let unanswered = messages.iter().zip(&replies).filter(|(_, reply)| reply.is_none());
            unanswered.for_each(|(message, _)| transport.send(message.as_ref()));
        }
        let datagram = transport.receive(backoff.due).await?;
        if let Some((index, reply)) = datagram.and_then(|datagram| accept(&datagram)) {
            replies[index] = Some(reply);
        }
    }
    Ok(replies)
}

/// Waits for `time`, and drops any datagrams. Returns false if the transport's limit has passed.
pub async fn pause(transport: &mut impl Transport, time: Duration) -> Result<bool, Error> {
    let Some(until) = transport.now().map(|now| now + time) else { return Ok(false) };
    while transport.now().is_some_and(|now| now < until) {
        transport.receive(until).await?;
    }
    Ok(transport.now().is_some())
}

/// Returns a fresh nonce from the operating system's random generator.
pub fn random_nonce() -> Nonce {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).expect("the operating system gives random numbers");
    nonce
}
