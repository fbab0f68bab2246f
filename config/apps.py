from django.apps import AppConfig


class SluiceConfig(AppConfig):
    name = "config"
