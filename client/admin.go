package client

import (
	"context"

	"github.com/detq/detq/internal/api"
)

// Settings are a topic's or a group's settings by name, written as on the command
// line: Settings{"partitions": "4", "ttl": "7d"}.
type Settings map[string]string

func (s Settings) given() api.Settings {
	given := api.Settings{}
	for name, value := range s {
		given[name] = api.SettingValue(value)
	}
	return given
}

// Cluster describes the cluster.
func (c *Client) Cluster(ctx context.Context) (*ClusterInfo, error) {
	return do[*ClusterInfo](ctx, c, &api.Admin{Action: api.ClusterStatus})
}

// CreateTopic creates a topic. It succeeds if one exists that has the given settings, whatever its others are.
func (c *Client) CreateTopic(ctx context.Context, topic string, settings Settings) error {
	_, err := do[*TopicInfo](ctx, c, &api.Admin{Action: api.TopicCreate, Topic: topic, Settings: settings.given()})
	return err
}

// UpdateTopic changes the given settings of a topic.
func (c *Client) UpdateTopic(ctx context.Context, topic string, settings Settings) error {
	_, err := do[*TopicInfo](ctx, c, &api.Admin{Action: api.TopicUpdate, Topic: topic, Settings: settings.given()})
	return err
}

// Topic describes a topic.
func (c *Client) Topic(ctx context.Context, topic string) (*TopicInfo, error) {
	return do[*TopicInfo](ctx, c, &api.Admin{Action: api.TopicShow, Topic: topic})
}

// Topics lists the topics by name, with their depths.
func (c *Client) Topics(ctx context.Context) ([]TopicInfo, error) {
	list, err := do[*api.Topics](ctx, c, &api.Admin{Action: api.TopicList})
	if err != nil {
		return nil, err
	}
	return list.Topics, nil
}

// PurgeTopic drops all messages of a topic, leased ones too, and returns their number.
func (c *Client) PurgeTopic(ctx context.Context, topic string) (uint64, error) {
	purged, err := do[*api.Purged](ctx, c, &api.Admin{Action: api.TopicPurge, Topic: topic})
	if err != nil {
		return 0, err
	}
	return purged.Count, nil
}

// DeleteTopic deletes a topic with its messages and groups. Forwards and dead letters that are on their way from it still arrive.
func (c *Client) DeleteTopic(ctx context.Context, topic string) error {
	_, err := do[*api.Deleted](ctx, c, &api.Admin{Action: api.TopicDelete, Topic: topic})
	return err
}

func (c *Client) changeGroup(ctx context.Context, request api.Admin) error {
	_, err := do[*GroupInfo](ctx, c, &request)
	return err
}

// CreateGroup creates a group. It succeeds if one exists that has the given settings, whatever its others are.
func (c *Client) CreateGroup(ctx context.Context, topic, group string, settings Settings) error {
	return c.changeGroup(ctx, api.Admin{Action: api.GroupCreate, Topic: topic, Group: group, Settings: settings.given()})
}

// UpdateGroup changes the given settings of a group.
func (c *Client) UpdateGroup(ctx context.Context, topic, group string, settings Settings) error {
	return c.changeGroup(ctx, api.Admin{Action: api.GroupUpdate, Topic: topic, Group: group, Settings: settings.given()})
}

// Group describes a group.
func (c *Client) Group(ctx context.Context, topic, group string) (*GroupInfo, error) {
	return do[*GroupInfo](ctx, c, &api.Admin{Action: api.GroupShow, Topic: topic, Group: group})
}

// Groups lists a topic's groups by name, with their depths. If topic is "", it lists those of all topics.
func (c *Client) Groups(ctx context.Context, topic string) ([]GroupSummary, error) {
	list, err := do[*api.Groups](ctx, c, &api.Admin{Action: api.GroupList, Topic: topic})
	if err != nil {
		return nil, err
	}
	return list.Groups, nil
}

// PauseGroup stops a group's deliveries. What is leased can still be settled.
func (c *Client) PauseGroup(ctx context.Context, topic, group string) error {
	return c.changeGroup(ctx, api.Admin{Action: api.GroupPause, Topic: topic, Group: group})
}

// ResumeGroup undoes [Client.PauseGroup].
func (c *Client) ResumeGroup(ctx context.Context, topic, group string) error {
	return c.changeGroup(ctx, api.Admin{Action: api.GroupResume, Topic: topic, Group: group})
}

// Seek makes a group go on from a position in every partition, with fresh attempts. Its leases are lost.
func (c *Client) Seek(ctx context.Context, topic, group string, to Position) error {
	return c.changeGroup(ctx, api.Admin{Action: api.GroupSeek, Topic: topic, Group: group, To: &to.at})
}

// SeekPartition is [Client.Seek] for one partition.
func (c *Client) SeekPartition(ctx context.Context, topic, group string, p Partition, to Position) error {
	return c.changeGroup(ctx, api.Admin{Action: api.GroupSeek, Topic: topic, Group: group, To: &to.at, Partition: new(int(p))})
}

// DeleteGroup deletes a group. Its dead letters stay.
func (c *Client) DeleteGroup(ctx context.Context, topic, group string) error {
	_, err := do[*api.Deleted](ctx, c, &api.Admin{Action: api.GroupDelete, Topic: topic, Group: group})
	return err
}
