//! Opening a connection to a Redis or a Sentinel, and logging in.

use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, RedisConnectionInfo, RedisError,
    aio::{MultiplexedConnection, PubSub},
    cmd,
};
use tokio::task::JoinSet;

use crate::{
    config::{Address, ClientTls, Login},
    net::{Socket, Stream, TlsClient},
    telemetry::DialMetrics,
    watch::Fault,
};

pub struct Dialer {
    login: Login,
    database: u32,
    tls: Option<TlsClient>,
    metrics: DialMetrics,
}

impl Dialer {
    /// TLS is on if the URL asks for it or there are settings for it.
    pub fn new(
        login: Login,
        url_has_tls: bool,
        tls: Option<&ClientTls>,
        metrics: &DialMetrics,
    ) -> Result<Self, String> {
        login
            .password()
            .map_err(|problem| format!("password_file: {problem}"))?;
        let tls = (url_has_tls || tls.is_some())
            .then(|| TlsClient::new(tls))
            .transpose();
        let tls = tls.map_err(|problem| format!("tls: {problem}"))?;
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

    pub async fn commands(&self, address: &Address) -> Result<Commands, Fault> {
        let greeting = self.greeting()?;
        // The caller has the only deadline.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let stream = self.open(address).await?;
        let (connection, drive) = MultiplexedConnection::new_with_config(&greeting, stream, config)
            .await
            .map_err(fault("AUTH"))?;
        let mut driver = JoinSet::new();
        driver.spawn(drive);
        let commands = Commands {
            connection,
            _driver: driver,
        };
        // Not left to the greeting, which reports any refusal of SELECT as a plain ERR.
        if self.database != 0 {
            commands
                .run::<()>("SELECT", cmd("SELECT").arg(self.database))
                .await?;
        }
        Ok(commands)
    }

    /// Selects no database, since channels span them all.
    pub async fn subscriber(&self, address: &Address) -> Result<PubSub, Fault> {
        PubSub::new(&self.greeting()?, self.open(address).await?)
            .await
            .map_err(fault("AUTH"))
    }

    fn greeting(&self) -> Result<RedisConnectionInfo, Fault> {
        // CLIENT SETINFO would need a wider ACL, and some managed services log its refusal.
        let mut greeting = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(password) = self.login.password().map_err(Fault::Auth)? {
            greeting = greeting.set_password(password.expose());
        }
        if let Some(username) = &self.login.username {
            greeting = greeting.set_username(username);
        }
        Ok(greeting)
    }

    async fn open(&self, address: &Address) -> Result<Stream, Fault> {
        let stream = async {
            let socket = Socket::connect(address).await?;
            match &self.tls {
                Some(tls) => tls.handshake(socket, address).await,
                None => Ok(Stream::Plain(socket)),
            }
        };
        stream
            .await
            .inspect(|_| self.metrics.connections.inc())
            .map_err(|error| {
                self.metrics.errors.inc();
                Fault::Unreachable {
                    address: address.to_string(),
                    error,
                }
            })
    }
}

/// A connection for ordinary commands. Dropping it closes the socket, even to a frozen server.
pub struct Commands {
    connection: MultiplexedConnection,
    _driver: JoinSet<()>,
}

impl Commands {
    pub async fn run<T: FromRedisValue>(&self, name: &'static str, cmd: &Cmd) -> Result<T, Fault> {
        cmd.query_async(&mut self.connection.clone())
            .await
            .map_err(fault(name))
    }
}

/// For `map_err`: what the failure of `command` says about the link.
pub fn fault(command: &'static str) -> impl Fn(RedisError) -> Fault {
    move |error| match (error.kind(), error.code()) {
        (_, Some("NOAUTH")) => Fault::Auth("the server wants a password, and none is set".into()),
        (_, Some("WRONGPASS")) => Fault::Auth("the user name or password is wrong".into()),
        (_, Some(code)) => Fault::Refused {
            command,
            code: code.into(),
        },
        (ErrorKind::Io, _) => Fault::Closed,
        (_, None) => Fault::NotRedis,
    }
}
