//! One small installation: runners, a balancer if it needs one, pods, Redis and GitLab.

use std::{ffi::OsString, fs, iter::repeat_n, net::SocketAddr, time::Duration};

use paddock_bench::{
    Token,
    fleet::{self, Fleet, Habits},
    gitlab::{self, Endpoint, GitLab, Store, Tag},
    net::{Address, Port},
    process::{Balancer, BalancerOptions, Launch, Pod, Process, Program, Redis},
    runner_tokens,
};
use tokio::{net::TcpStream, task::JoinSet, time::sleep};

use crate::PADDOCK;

/// The tag of every job, and of the runners of the plan.
pub const TAG: Tag = Tag(0);
/// Polls end this soon, so that a window of seconds sees some.
const SETTINGS: &str = "poll.duration = '2s'\nlog.access = false\n";

#[derive(Clone)]
pub struct Plan {
    pub pods: usize,
    pub tokens: usize,
    pub managers_each: usize,
    pub habits: Habits,
    pub job_duration: Duration,
    pub gitlab: gitlab::Options,
    pub settings: String,
    pub flags: Vec<OsString>,
    /// The balancer puts its own name in `User-Agent`.
    pub hides_agent: bool,
    /// The pods watch a Redis of their own.
    pub has_wrong_redis: bool,
    /// The pods' jobs pool is a proxy that parks polls too.
    pub has_parking_upstream: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            pods: 1,
            tokens: 1,
            managers_each: 2,
            habits: Habits::default(),
            job_duration: Duration::from_secs(1),
            gitlab: gitlab::Options::default(),
            settings: String::new(),
            flags: Vec::new(),
            hides_agent: false,
            has_wrong_redis: false,
            has_parking_upstream: false,
        }
    }
}

pub struct Site {
    pub name: &'static str,
    pub redis: Redis,
    pub gitlab: GitLab,
    pub puma: Option<Endpoint>,
    pub pods: Vec<Pod>,
    pub fleets: Vec<Fleet>,
    pub connections: Vec<TcpStream>,
    launch: Launch,
    balancer: Option<Balancer>,
    entrance: SocketAddr,
    /// The ports of the pods that are yet to start.
    unused: Vec<SocketAddr>,
    feeder: JoinSet<()>,
    _bystanders: (Option<Redis>, Option<Pod>, Option<Process>),
    _ports: Vec<Port>,
}

impl Site {
    pub async fn start(name: &'static str, plan: Plan) -> Self {
        let mut ports: Vec<_> = (0..2 * plan.pods).map(|_| reserve()).collect();
        let addrs: Vec<_> = ports.iter().map(Port::addr).collect();
        let redis = Redis::start().await.unwrap();
        let gitlab = GitLab::new(Store::redis(&redis.url()).unwrap(), plan.gitlab);
        gitlab.register(runner_tokens(plan.tokens), TAG);
        let puma = gitlab.listen(&Address::from(ports.push_mut(reserve()).addr()));
        let puma = puma.unwrap();

        let launch = |upstream: &str, redis: &Redis| {
            let flags = ["--upstream", upstream, "--redis", &redis.url()];
            let launch = Pod::launch(PADDOCK).args(flags).args(&plan.flags);
            launch.config(format!("threads = 1\n{SETTINGS}{}", plan.settings))
        };
        let (mut own_redis, mut inner, mut upstream) = (None, None, puma.url());
        if plan.has_wrong_redis {
            own_redis = Some(Redis::start().await.unwrap());
        }
        if plan.has_parking_upstream {
            let inner = inner.insert(launch(&upstream, &redis).start().await.unwrap());
            upstream = format!("http://{}", inner.addr());
        }
        let launch = launch(&upstream, own_redis.as_ref().unwrap_or(&redis));

        let (mut entrance, mut balancer, mut disguise) = (addrs[0], None, None);
        if plan.pods > 1 {
            let options = BalancerOptions {
                pods: addrs.clone(),
                ..Default::default()
            };
            entrance = (balancer.insert(Balancer::start(options).await.unwrap())).addr();
        }
        if plan.hides_agent {
            let addr = ports.push_mut(reserve()).addr();
            disguise = Some(hide_agent(addr, entrance).await);
            entrance = addr;
        }
        let mut site = Self {
            name,
            redis,
            gitlab,
            puma: Some(puma),
            pods: Vec::new(),
            fleets: Vec::new(),
            connections: Vec::new(),
            launch,
            balancer,
            entrance,
            unused: addrs,
            feeder: JoinSet::new(),
            _bystanders: (own_redis, inner, disguise),
            _ports: ports,
        };
        for _ in 0..plan.pods {
            site.add_pod().await;
        }
        let options = fleet::Options {
            job_duration: plan.job_duration,
            ..Default::default()
        };
        let managers = runner_tokens(plan.tokens).flat_map(|it| repeat_n(it, plan.managers_each));
        let fleet = Fleet::start_with(entrance.into(), managers, options, plan.habits);
        site.fleets.push(fleet);
        site
    }

    pub fn targets(&self) -> Vec<SocketAddr> {
        self.pods.iter().map(Pod::admin_addr).collect()
    }

    pub async fn add_pod(&mut self) -> &Pod {
        let launch = self.launch.clone().listen(self.unused.remove(0));
        let pod = self.pods.push_mut(launch.start().await.unwrap());
        if let Some(balancer) = &mut self.balancer {
            balancer.add(pod.addr()).await.unwrap();
        }
        pod
    }

    /// Takes the oldest pod out of the balancer and of the site. It runs on until it is dropped.
    pub async fn withdraw_pod(&mut self) -> Pod {
        let pod = self.pods.remove(0);
        if let Some(balancer) = &mut self.balancer {
            balancer.remove(pod.addr()).await.unwrap();
        }
        pod
    }

    pub fn add_runners(&mut self, tokens: impl IntoIterator<Item = Token>) {
        let fleet = Fleet::start(self.entrance.into(), tokens, Default::default());
        self.fleets.push(fleet);
    }

    /// Adds to the config file of each pod, which follows it.
    pub fn add_settings(&self, toml: &str) {
        for pod in &self.pods {
            let path = pod.process().dir().join("paddock.toml");
            fs::write(&path, fs::read_to_string(&path).unwrap() + toml).unwrap();
        }
    }

    /// Queues a job each second from now on.
    pub fn feed(&mut self) {
        let gitlab = self.gitlab.clone();
        self.feeder.spawn(async move {
            loop {
                gitlab.queue_job(TAG).await;
                sleep(Duration::from_secs(1)).await;
            }
        });
    }
}

fn reserve() -> Port {
    Port::reserve().unwrap()
}

async fn hide_agent(addr: SocketAddr, behind: SocketAddr) -> Process {
    let dir = Process::scratch_dir().unwrap();
    let config = format!(
        "global\n maxconn 100\n nbthread 1\n\
         listen pods\n mode http\n bind {addr}\n server pod {behind}\n\
         timeout connect 1m\n timeout client 1m\n timeout server 1m\n\
         http-request set-header User-Agent balancer\n"
    );
    fs::write(dir.path().join("haproxy.cfg"), config).unwrap();
    let mut command = Program::HAPROXY.command().unwrap();
    command.current_dir(&dir).args(["-db", "-f", "haproxy.cfg"]);
    let process = Process::spawn_in(dir, command).unwrap();
    let connect = || async { TcpStream::connect(addr).await.ok() };
    process.wait_for("it to listen", connect).await.unwrap();
    process
}
