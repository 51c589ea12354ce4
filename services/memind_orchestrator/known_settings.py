"""Every class of settings, for the doctor's checks and for docs/settings.md."""

from memind_orchestrator import settings
from memind_orchestrator.portal.settings import PortalSettings, WiringGate

SETTINGS_CLASSES: tuple[type[settings.Settings], ...] = (
    settings.ClientSettings,
    settings.PersonSettings,
    settings.NatsTlsSettings,
    settings.Tokens,
    settings.NextTokens,
    settings.DatabaseSettings,
    settings.ServerSettings,
    settings.EngineSettings,
    settings.ProjectorSettings,
    settings.ApiSettings,
    WiringGate,
    PortalSettings,
)
