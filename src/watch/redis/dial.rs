//! Opening a connection to a Redis or a Sentinel, and logging in.

use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, RedisConnectionInfo, RedisError, Value,
    aio::{MultiplexedConnection, PubSub},
    cmd,
};
use tokio::task::JoinSet;

use super::route::{self, Route};
use crate::{
    config::{Address, ClientTls, Credentials, Login, PasswordOrigin},
    net::{Socket, Stream, TlsClient},
    telemetry::DialMetrics,
    watch::Fault,
};

pub struct Dialer {
    login: Login,
    database: u32,
    pub tls: Option<TlsClient>,
    metrics: DialMetrics,
}

/// TLS is on if a URL asks for it or there are settings for it.
pub fn tls_client(
    url_has_tls: bool,
    settings: Option<&ClientTls>,
) -> Result<Option<TlsClient>, String> {
    let tls = (url_has_tls || settings.is_some()).then(|| TlsClient::new(settings));
    tls.transpose().map_err(|problem| format!("tls: {problem}"))
}

impl Dialer {
    pub fn new(
        login: Login,
        tls: Option<TlsClient>,
        metrics: &DialMetrics,
    ) -> Result<Self, String> {
        login
            .password()
            .map_err(|problem| format!("password_file: {problem}"))?;
        Ok(Self {
            login,
            database: 0,
            tls,
            metrics: metrics.clone(),
        })
    }

    pub fn with_database(self, database: u32) -> Self {
        Self { database, ..self }
    }

    pub async fn resolve(&self, name: &Address) -> Result<Vec<Route>, Fault> {
        let routes = route::resolve(name).await;
        routes.inspect_err(|_| self.metrics.errors.inc())
    }

    pub async fn commands(&self, route: &Route) -> Result<Commands, Fault> {
        let credentials = self.login.credentials().map_err(Fault::Auth)?;
        let commands = match credentials.origin {
            PasswordOrigin::Given | PasswordOrigin::Decoded => {
                self.log_in(route, Some(&credentials)).await?
            }
            PasswordOrigin::LoneWord | PasswordOrigin::Missing => {
                self.try_without_password(route, &credentials).await?
            }
        };
        // Not left to the greeting, which reports any refusal of SELECT as a plain ERR.
        if self.database != 0 {
            commands
                .run::<()>("SELECT", cmd("SELECT").arg(self.database))
                .await?;
        }
        Ok(commands)
    }

    /// A second connection to where `commands` leads. It selects no database, since channels span
    /// them all.
    pub async fn subscriber(&self, route: &Route, commands: &Commands) -> Result<PubSub, Fault> {
        PubSub::new(&commands.greeting, self.open(route).await?)
            .await
            .map_err(fault("AUTH"))
    }

    /// With no certain password, a server that asks for none is as good as one that takes `guess`.
    async fn try_without_password(
        &self,
        route: &Route,
        guess: &Credentials,
    ) -> Result<Commands, Fault> {
        if guess.password.is_some() {
            match self.log_in(route, Some(guess)).await {
                Err(Fault::Auth(_) | Fault::Refused { .. }) => {}
                outcome => return outcome,
            }
        }
        let commands = self.log_in(route, None).await?;
        match commands.run::<Value>("PING", &cmd("PING")).await {
            Err(Fault::Auth(_)) if guess.origin == PasswordOrigin::LoneWord => Err(Fault::Auth(
                "the one word before the URL's @ is not the password; if it is a user name, set \
                 the password too, or write user:@ for a user that has none"
                    .into(),
            )),
            Err(Fault::Auth(_)) => Err(Fault::Auth(format!(
                "the server wants a password, and {}",
                self.login.why_missing()
            ))),
            // A Sentinel's user need not be allowed to ping.
            Err(Fault::Refused { code, .. }) if code == "NOPERM" => Ok(commands),
            answer => answer.map(|_| commands),
        }
    }

    async fn log_in(
        &self,
        route: &Route,
        credentials: Option<&Credentials>,
    ) -> Result<Commands, Fault> {
        let greeting = greeting(credentials);
        // The caller has the only deadline.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let stream = self.open(route).await?;
        let (connection, drive) = MultiplexedConnection::new_with_config(&greeting, stream, config)
            .await
            .map_err(|error| login_fault(error, credentials))?;
        let mut driver = JoinSet::new();
        driver.spawn(drive);
        Ok(Commands {
            connection,
            greeting,
            _driver: driver,
        })
    }

    async fn open(&self, route: &Route) -> Result<Stream, Fault> {
        let stream = async {
            let socket = Socket::connect(&route.address).await?;
            match &self.tls {
                Some(tls) => tls.handshake(socket, &route.name).await,
                None => Ok(Stream::Plain(socket)),
            }
        };
        stream
            .await
            .inspect(|_| self.metrics.connections.inc())
            .map_err(|error| {
                self.metrics.errors.inc();
                Fault::Unreachable {
                    address: route.to_string(),
                    error,
                }
            })
    }
}

/// A connection for ordinary commands. Dropping it closes the socket, even to a frozen server.
pub struct Commands {
    connection: MultiplexedConnection,
    /// The login that the server took.
    greeting: RedisConnectionInfo,
    _driver: JoinSet<()>,
}

impl Commands {
    pub async fn run<T: FromRedisValue>(&self, name: &'static str, cmd: &Cmd) -> Result<T, Fault> {
        cmd.query_async(&mut self.connection.clone())
            .await
            .map_err(fault(name))
    }
}

fn greeting(credentials: Option<&Credentials>) -> RedisConnectionInfo {
    // CLIENT SETINFO would need a wider ACL, and some managed services log its refusal.
    let mut greeting = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(password) = credentials.and_then(|given| given.password.as_ref()) {
        greeting = greeting.set_password(password.expose());
    }
    if let Some(username) = credentials.and_then(|given| given.username.as_ref()) {
        greeting = greeting.set_username(username.expose());
    }
    greeting
}

fn login_fault(error: RedisError, credentials: Option<&Credentials>) -> Fault {
    // As Redis says it from version 6 on, and before.
    if says(&error, "without any password configured") || says(&error, "no password is set") {
        return Fault::Auth(
            "the server asks for no password, so the settings may have no password either; \
             remove it, or give the user name that it belongs to"
                .into(),
        );
    }
    match (fault("AUTH")(error), credentials.map(|given| given.origin)) {
        (Fault::Auth(problem), Some(PasswordOrigin::Decoded)) => Fault::Auth(format!(
            "{problem}; a % in the URL was read as an escape, so write %25 if it is meant as it is"
        )),
        (fault, _) => fault,
    }
}

fn says(error: &RedisError, words: &str) -> bool {
    error.to_string().contains(words)
}

/// For `map_err`: what the failure of `command` says about the link.
pub fn fault(command: &'static str) -> impl Fn(RedisError) -> Fault {
    move |error| match (error.kind(), error.code()) {
        (_, Some("NOAUTH")) => Fault::Auth("the server wants a password, and none is set".into()),
        (_, Some("WRONGPASS")) => Fault::Auth("the user name or password is wrong".into()),
        (_, Some("ERR")) if says(&error, "max number of clients") => Fault::Full,
        (_, Some(code)) => Fault::Refused {
            command,
            code: code.into(),
        },
        (ErrorKind::Io, _) => Fault::Closed,
        (_, None) => Fault::NotRedis,
    }
}
