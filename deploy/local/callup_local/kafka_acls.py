"""The ACLs of the Kafka account in `credentials.json`. The numbers are from the Kafka protocol."""

from typing import get_args

from aiokafka.protocol.admin import CreateAclsRequest

from callup_chassis.settings import Settings
from callup_contracts.topics import PublicTopic, build_topic_name
from callup_local.service_modules import SERVICE_MODULES

_TOPIC, _GROUP = 2, 3
_LITERAL, _PREFIXED = 3, 4
_ALL, _READ = 2, 3
_DENY, _ALLOW = 2, 3


def build_reader_acls(username: str, settings: Settings) -> list[CreateAclsRequest]:
    """Read on the public topics, and on every consumer group except the services'."""

    def build_acl(resource_type: int, name: str, pattern_type: int, *, allow: bool) -> CreateAclsRequest:
        return CreateAclsRequest(
            resource_type=resource_type,
            resource_name=name,
            resource_pattern_type_filter=pattern_type,
            principal=f"User:{username}",
            host="*",
            operation=_READ if allow else _ALL,
            permission_type=_ALLOW if allow else _DENY,
        )

    group_prefixes = [settings.get_consumer_group(service_name, "") for service_name in SERVICE_MODULES]
    topics = [build_topic_name(topic, settings.prefix) for topic in get_args(PublicTopic)]
    return [
        *(build_acl(_GROUP, prefix, _PREFIXED, allow=False) for prefix in group_prefixes),
        build_acl(_GROUP, "*", _LITERAL, allow=True),
        *(build_acl(_TOPIC, topic, _LITERAL, allow=True) for topic in topics),
    ]
