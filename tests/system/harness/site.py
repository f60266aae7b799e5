"""What the test hosts are called, where they are, and what they serve."""

import hashlib
import subprocess

DAEMON, DAEMON_V6 = "192.0.2.1", "2001:db8::1"
RESOLVER, RESOLVER_V6 = "192.0.2.53", "2001:db8::53"

# nginx: 80 and 8080 in the clear, 443 with HTTP/2 and HTTP/1.1, and 8443 with HTTP/1.1 alone.
SHARED = "198.51.100.10"
OTHER = "203.0.113.20"
PRIVATE = "10.99.0.10"
SIX = "2001:db8:1::10"
NGINX = (SHARED, OTHER, PRIVATE, SIX)

NGHTTPD = "198.51.100.30"  # 443, with HTTP/2 alone
GRPC = "198.51.100.31"  # 443
BARE = "198.51.100.40"  # nothing, until a test listens there
MANY = [f"203.0.113.{100 + i}" for i in range(12)]  # the same

ADDRESSES = {
    "allowed.example.com": [SHARED],
    "forbidden.example.com": [SHARED],
    "example.com": [SHARED],
    "api.example.com": [SHARED],
    "git.example.com": [SHARED],
    "xn--bcher-kva.example.com": [SHARED],
    "wild.example.com": [SHARED],
    "a.wild.example.com": [SHARED],
    "a.b.wild.example.com": [SHARED],
    "notwild.example.com": [SHARED],
    "misnamed.example.com": [SHARED],
    "untrusted.example.com": [SHARED],
    "other.example.com": [OTHER],
    "edge.example.net": [OTHER],
    "private.example.com": [PRIVATE],
    "daemon.example.com": [DAEMON],
    "dual.example.com": [SHARED, SIX],
    "fallback.example.com": [BARE, SIX],
    "unrouted.example.com": [BARE, "2001:db8:2::10"],
    "h2.example.com": [NGHTTPD],
    "grpc.example.com": [GRPC],
    "bare.example.com": [BARE],
} | {f"n{i}.many.example.com": [address] for i, address in enumerate(MANY)}
ALIASES = {"alias.example.com": "edge.example.net"}
# dnsmasq passes questions about names below this to a server that says what a test tells it to.
LIAR = "liar.example.com"

# On the test hosts' loopback, behind dnsmasq and nginx.
LIAR_PORT, APPLICATION_PORT, WEBSOCKET_PORT, BARRIER_PORT = range(9001, 9005)

BIG = hashlib.shake_128(b"big").digest(1 << 20)

DNSMASQ_CONF = f"""
no-resolv
no-hosts
bind-interfaces
listen-address={RESOLVER},{OTHER}
cache-size=0
local-ttl=60
log-queries
local=/#/
server=/{LIAR}/127.0.0.1#{LIAR_PORT}
txt-record=allowed.example.com,free-text
dns-rr=allowed.example.com,65,000100
"""

NGINX_CONF = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    log_format json escape=json '{"host": "$host", "sni": "$ssl_server_name", '
        '"address": "$server_addr", "port": $server_port, "method": "$request_method", '
        '"target": "$request_uri", "protocol": "$server_protocol", "status": $status}';
    access_log access.log json;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    client_max_body_size 0;
    underscores_in_headers on;
    proxy_http_version 1.1;
    root www;
    server {
        listen 127.0.0.1:%(barrier)d;
        access_log off;
        return 204;
    }
    %(servers)s
}
"""

NGINX_SERVER = """
    server {
        %(listen)s
        server_name %(name)s;
        ssl_certificate %(certificate)s.pem;
        ssl_certificate_key key.pem;
        location / { return 200 "$host\\n"; }
        location /files/ {}
        location /redirect { return 302 $arg_to; }
        location /app/ {
            proxy_pass http://127.0.0.1:%(application)d/;
            proxy_set_header Host $host;
        }
        location /private/ {
            auth_basic git;
            auth_basic_user_file passwords;
            proxy_pass http://127.0.0.1:%(application)d/git/;
        }
        location /org/repo.git/ { proxy_pass http://127.0.0.1:%(application)d/git/manual/; }
        location /websocket {
            proxy_pass http://127.0.0.1:%(websocket)d;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
        }
    }
"""


def dnsmasq_conf():
    hosts = [f"host-record={name},{','.join(found)}" for name, found in ADDRESSES.items()]
    aliases = [f"cname={name},{target}" for name, target in ALIASES.items()]
    return DNSMASQ_CONF + "\n".join([*hosts, *aliases, ""])


def nginx_conf():
    def server(name, certificate, addresses):
        hosts = [f"[{address}]" if ":" in address else address for address in addresses]
        ports = ("80", "8080", "443 ssl http2", "8443 ssl")
        return NGINX_SERVER % {
            "listen": " ".join(f"listen {host}:{port};" for host in hosts for port in ports),
            "name": name,
            "certificate": certificate,
            "application": APPLICATION_PORT,
            "websocket": WEBSOCKET_PORT,
        }

    servers = [
        server("_", "good", NGINX),
        server("misnamed.example.com", "misnamed", [SHARED]),
        server("untrusted.example.com", "untrusted", [SHARED]),
    ]
    return NGINX_CONF % {"barrier": BARRIER_PORT, "servers": "".join(servers)}


def run(folder, *command):
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout


def make_certificates(folder):
    def certify(file, names=(), signed=True):
        options = ["-key", "key.pem" if names else "ca.key", "-subj", f"/CN={file}"]
        if names:
            options += ["-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)]
            options += ["-addext", "basicConstraints=CA:FALSE"]
        else:
            options += ["-addext", "keyUsage=critical,keyCertSign"]
        if signed:
            options += ["-CA", "ca.pem", "-CAkey", "ca.key"]
        run(folder, "openssl", "req", "-x509", "-out", f"{file}.pem", *options)

    for key in ("ca.key", "key.pem"):
        run(folder, "openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", key)
    certify("ca", signed=False)
    certify("good", [*ADDRESSES, *ALIASES, f"*.{LIAR}"])
    certify("misnamed", ["forbidden.example.com"])
    certify("untrusted", ["untrusted.example.com"], signed=False)


def make_git_repository(folder):
    work = folder / "git/project"
    work.mkdir(parents=True)
    (work / "README").write_text("cloned\n")
    git = ["env", "GIT_CONFIG_GLOBAL=/dev/null", "git", "-c", "user.name=t", "-c", "user.email=t@t"]
    run(work, *git, "init")
    run(work, *git, "add", "README")
    run(work, *git, "commit", "-m", "Begin")
    run(work, *git, "config", "http.receivepack", "true")
    run(folder, *git, "clone", "--bare", "-c", "http.receivepack=true", work, "git/manual")


def make_apt_repository(folder):
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n"
    repository = folder / "www/files/apt"
    repository.mkdir()
    (folder / "deb/DEBIAN").mkdir(parents=True)
    (folder / "deb/DEBIAN").chmod(0o755)
    (folder / "deb/DEBIAN/control").write_text(control)
    (folder / "deb/greeting").write_text("installed\n")
    run(folder, "dpkg-deb", "-Znone", "--build", "deb", repository / "greeting.deb")
    package = (repository / "greeting.deb").read_bytes()
    (repository / "Packages").write_text(
        f"{control}Filename: ./greeting.deb\nSize: {len(package)}\n"
        f"SHA256: {hashlib.sha256(package).hexdigest()}\n"
    )


def make(folder):
    (folder / "www/files").mkdir(parents=True)
    (folder / "www/files/big").write_bytes(BIG)
    (folder / "www/index.html").write_text("h2.example.com\n")
    (folder / "lies").mkdir()
    (folder / "dnsmasq.conf").write_text(dnsmasq_conf())
    (folder / "nginx.conf").write_text(nginx_conf())
    make_certificates(folder)
    make_git_repository(folder)
    make_apt_repository(folder)
