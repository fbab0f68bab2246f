"""Django settings. Everything a user may change comes from the environment: see docs/reference.md."""

import hashlib
import secrets
from datetime import timedelta
from urllib.parse import urlsplit

from config import environment as env
from config import home, logs
from storage.private import stored_key

SLUICE_HOME = home.prepare(env.text("SLUICE_HOME"))
SLUICE_URL = env.read("SLUICE_URL", "http://127.0.0.1:8000", env.public_url, "an http or https address")
SLUICE_MAX_RUNS = env.read("SLUICE_MAX_RUNS", "5", env.positive, "a whole number above zero")
SLUICE_LEASE_SECONDS = env.read("SLUICE_LEASE_SECONDS", "40", env.positive, "a whole number above zero")
SLUICE_ALLOWED_NETWORKS = env.read(
    "SLUICE_ALLOWED_NETWORKS", "", env.networks, "a list of ranges, such as 127.0.0.0/8,10.1.0.0/16"
)
SLUICE_HEARTBEAT_URL = env.text("SLUICE_HEARTBEAT_URL")
SLUICE_TELEGRAM_TOKEN = env.text("SLUICE_TELEGRAM_TOKEN")
SLUICE_TELEGRAM_URL = env.read(
    "SLUICE_TELEGRAM_URL", "https://api.telegram.org", env.public_url, "an http or https address"
)
SLUICE_SLACK_TOKEN = env.text("SLUICE_SLACK_TOKEN")
SLUICE_SLACK_URL = env.read("SLUICE_SLACK_URL", "https://slack.com/api", env.public_url, "an http or https address")
SLUICE_ADMIN_EMAIL = env.text("SLUICE_ADMIN_EMAIL", "admin@localhost")
SECRET_KEY = env.text("SECRET_KEY") or stored_key(SLUICE_HOME / "secret.key", lambda: secrets.token_urlsafe(50))
# When empty, the keys are in the home: see processors.keyring.
SLUICE_ENCRYPTION_KEYS = env.text("SLUICE_ENCRYPTION_KEYS").replace(",", " ").split()
SLUICE_TRUSTED_PROXIES = env.read(
    "SLUICE_TRUSTED_PROXIES", "127.0.0.0/8,::1", env.networks, "a list of addresses or ranges, such as 10.1.0.0/16"
)
SLUICE_HOOK_RATE = env.read("SLUICE_HOOK_RATE", "2000", env.positive, "a whole number above zero")
SLUICE_METRICS_TOKEN = env.text("SLUICE_METRICS_TOKEN")

DEBUG = False
_public = urlsplit(SLUICE_URL)
ALLOWED_HOSTS = [_public.hostname, "127.0.0.1", "localhost", "[::1]"]
CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = _public.scheme == "https"
SECURE_SSL_HOST = _public.netloc
# Senders and monitors do not follow redirects.
SECURE_REDIRECT_EXEMPT = [r"^hooks/", r"^(health|metrics)/?$"]
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if SECURE_SSL_REDIRECT else 0
# HSTS for subdomains, and preloading, would bind sites that are not Sluice's.
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCKOUT_CALLABLE = "config.web.throttling.locked_out"
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_ENABLE_ADMIN = AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False

INSTALLED_APPS = [
    "config",
    "config.site.Config",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.forms",
    "axes",
    "django_q",
    "processors",
    "funnels",
    "reliability",
    "scheduling",
]
MIDDLEWARE = [
    "config.web.proxies.middleware",
    "config.web.charset_labels.middleware",
    "django.middleware.security.SecurityMiddleware",
    "config.web.content_policy.middleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "config.api.middleware",
    "django.middleware.common.CommonMiddleware",
    "config.web.hooks.middleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "config.admin.base.language.middleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "config.web.notices.middleware",
    "config.funnel_file.versions.middleware",
    "config.admin.reliability.handover.middleware",
    "config.admin.base.asking.Middleware",
    "config.admin.base.once.Middleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "config.urls"
WSGI_APPLICATION = "config.wsgi.application"
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # An installed copy carries these inside the config app.
        "DIRS": [home.PROJECT / "templates"] if home.IN_CHECKOUT else [],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
DATA_UPLOAD_MAX_MEMORY_SIZE = 10 * 1024 * 1024

DATABASES = {
    "default": env.read(
        "DATABASE_URL",
        f"sqlite:///{SLUICE_HOME / 'sluice.sqlite3'}",
        env.database,
        "a sqlite:// or postgres:// address",
    )
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Each is named in itself, so that a person can find theirs on a page in the other.
LANGUAGES = [("en", "English"), ("ru", "Русский")]
LANGUAGE_CODE = env.choice("SLUICE_LANGUAGE", "en", tuple(dict(LANGUAGES)))
# These apps are installed after Django's, whose translations of words such as "name" would otherwise win.
LOCALE_PATHS = [home.PROJECT / app / "locale" for app in ("processors", "funnels", "reliability", "scheduling")]
TIME_ZONE = env.read("SLUICE_TIME_ZONE", "Europe/Moscow", env.zone_name, "a zone, such as Europe/Berlin")
USE_TZ = True

STATIC_URL = "/static/"
# Served straight from the packages, so that there is no collectstatic step.
WHITENOISE_USE_FINDERS = True

_mail = env.read("EMAIL_URL", "", env.mail, "an address such as smtp+tls://user:password@host:587")
SLUICE_MAIL_IS_SAVED = not _mail
EMAIL_BACKEND = "config.server.saved_mail.EmailBackend"
EMAIL_FILE_PATH = SLUICE_HOME / "mail"
EMAIL_TIMEOUT = 30
globals().update({name: value for name, value in _mail.items() if value is not None})
SLUICE_MAIL_OAUTH2 = env.mail_oauth2(_mail)
if SLUICE_MAIL_OAUTH2:
    EMAIL_BACKEND = "config.server.oauth_mail.EmailBackend"
DEFAULT_FROM_EMAIL = env.text("DEFAULT_FROM_EMAIL", "sluice@localhost")

Q_CLUSTER = {
    # django-q2 drops a task that another SECRET_KEY signed, so each key has a queue of its own.
    "name": f"sluice-{hashlib.sha256(SECRET_KEY.encode()).hexdigest()[:8]}",
    "orm": "default",
    "broker_class": "scheduling.workers.broker.Broker",
    # One more than the run limit, so that the tick always finds a worker.
    "workers": SLUICE_MAX_RUNS + 1,
    # A task starts runs for a minute, and a run starts records for four. The last record may make four calls
    # of five minutes each. A task's lock is never renewed, so `retry` has to outlast it twice over.
    "timeout": 1560,
    "retry": 3180,
    "queue_limit": 1,
    "bulk": 1,
    # How long the broker waits for a wake-up before it looks anyway.
    "poll": 0.5,
    "save_limit": -1,
    "ack_failures": True,
    "catch_up": False,
    "recycle": 100_000,
    "log_level": "WARNING",
}

LOGGING = logs.configuration(
    env.choice("SLUICE_LOG_LEVEL", "warning", logs.LEVELS), env.choice("SLUICE_LOG_FORMAT", "text", logs.FORMATS)
)
