//! The two connections to one node, which must keep the role that it was found in.

use std::time::Duration;

use futures_util::{TryFutureExt, future::try_join};
use redis::{
    Value,
    aio::{PubSubSink, PubSubStream},
    cmd,
};

use super::{
    dial::{Commands, Dialer, fault},
    role::{Role, Wanted},
    route::Route,
};
use crate::watch::{Fault, Revision, Token, link::Link, link::within};

pub struct Node {
    pub(super) route: Route,
    pub(super) role: Role,
    pub(super) commands: Commands,
    subscriber: PubSubSink,
}

impl Node {
    /// Each step may take `limit`.
    pub(super) async fn open(
        dialer: &Dialer,
        route: &Route,
        wanted: Wanted,
        limit: Duration,
    ) -> Result<(Self, PubSubStream), Fault> {
        let commands = within(limit, dialer.commands(route)).await?;
        let subscriber = within(limit, dialer.subscriber(route, &commands)).await?;
        let (subscriber, messages) = subscriber.split();
        let mut node = Self {
            route: route.clone(),
            role: Role::Primary,
            commands,
            subscriber,
        };
        within(limit, node.rehearse()).await?;
        node.role = within(limit, Role::ask(&node.commands, wanted)).await?;
        Ok((node, messages))
    }

    /// Tries each command once, so that a refusal shows before any poll depends on the link.
    async fn rehearse(&self) -> Result<(), Fault> {
        // Two keys, because a Redis Cluster refuses to read them together.
        let tokens = ["paddock-check-1", "paddock-check-2"].map(Token::new);
        self.read(&tokens).await?;
        self.subscribe(&tokens).await.map_err(|fault| match fault {
            Fault::Closed => Fault::NoPubSub,
            fault => fault,
        })?;
        try_join(self.ping_subscriber(), self.ping()).await?;
        self.unsubscribe(&tokens).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        let ping = cmd("PING");
        self.commands.run::<Value>("PING", &ping).await.map(drop)
    }

    async fn subscribe(&self, tokens: &[Token]) -> Result<(), Fault> {
        if tokens.is_empty() {
            return Ok(());
        }
        let mut subscriber = self.subscriber.clone();
        let answer = subscriber.subscribe(channels(tokens)).await;
        answer.map_err(fault("SUBSCRIBE"))
    }

    async fn unsubscribe(&self, tokens: &[Token]) -> Result<(), Fault> {
        // With no channel, the command would end every subscription.
        if tokens.is_empty() {
            return Ok(());
        }
        let mut subscriber = self.subscriber.clone();
        let answer = subscriber.unsubscribe(channels(tokens)).await;
        answer.map_err(fault("UNSUBSCRIBE"))
    }
}

fn channels(tokens: &[Token]) -> Vec<String> {
    tokens.iter().map(Token::channel).collect()
}

impl Link for Node {
    async fn read(&self, tokens: &[Token]) -> Result<Vec<Option<Revision>>, Fault> {
        let keys: Vec<_> = tokens.iter().map(Token::key).collect();
        let values: Vec<Option<Vec<u8>>> = self.commands.run("MGET", cmd("MGET").arg(keys)).await?;
        Ok(values
            .into_iter()
            .map(|value| value.map(Revision::from))
            .collect())
    }

    /// Each command is queued when it is first polled, so they leave in order and in one write.
    async fn change(&self, ended: &[Token], begun: &[Token]) -> Result<(), Fault> {
        let both = try_join(self.unsubscribe(ended), self.subscribe(begun));
        both.await.map(drop)
    }

    async fn check(&self) -> Result<(), Fault> {
        let wanted = match self.role {
            Role::Primary => Wanted::Primary,
            Role::Replica { .. } => Wanted::PrimaryOrReplica,
        };
        let role = Role::ask(&self.commands, wanted).map_err(|fault| fault.at(&self.route));
        try_join(self.ping(), role).await.map(drop)
    }

    async fn ping_subscriber(&self) -> Result<(), Fault> {
        let answer = self.subscriber.clone().ping::<Value>().await;
        answer.map(drop).map_err(fault("PING"))
    }
}
